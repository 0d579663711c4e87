//! Looks among the agent's tasks for the one that a first message in doubt has started.
//!
//! Agents ignore or refuse filters, their clocks differ from ours, and they may store a task late. So the search goes
//! in rounds, and each round lists the tasks under every filter that the agent accepts, narrowest first.

mod matching;

use std::time::Duration;

use self::matching::{SentMessage, status_time};
use super::failure::{is_server_error, retry_at};
use super::send::TurnDelivery;
use super::watch::SendStream;
use super::{Mode, NEVER, Relay, SHORT_OUTAGE};
use crate::a2a::{Failure, ListTasks, TaskPage, Text};
use crate::tasks::{CallKind, Change, Draft, Observation, Reason, Remote};
use crate::units::{Backoff, Timestamp};

/// How far before the send the first round looks. Times are rounded down to it too, so that searches ask alike.
const LOOK_BACK: Duration = Duration::from_secs(5);
/// How many pages the first round reads without a filter whatever their times, in case the agent's clock is behind.
const PAGES_DESPITE_TIME: u32 = 5;
const PAGES_PER_FILTER: u32 = 100;
const PAGES_PER_SEARCH: u32 = 300;
/// Page sizes and history lengths to ask for. The next is tried when the agent refuses one, or the page is too large.
const SIZES: [(Option<i32>, Option<i32>); 4] =
    [(Some(100), Some(1000)), (Some(10), Some(10)), (Some(1), Some(10)), (None, None)];
const ROUNDS: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(4) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Filter {
    Context,
    StatusTime,
    None,
}

pub(super) struct Search {
    /// Why the message is in doubt.
    cause: String,
    next_at: Timestamp,
    /// The filters that the agent has not refused.
    filters: Vec<Filter>,
    /// Tasks whose status is older have been looked at, or are from before the send.
    oldest: Timestamp,
    round: Round,
    listing: Listing,
    rounds: u32,
    pages: u32,
    /// When a round first ended without the task.
    missing_since: Option<Timestamp>,
    failed_rounds: u32,
    pub failing_since: Option<Timestamp>,
}

#[derive(Default)]
struct Round {
    /// The place in `filters` of the one being listed.
    filter: usize,
    /// The latest status time, by the agent's clock, on the first page of the first listing across contexts.
    newest: Option<Timestamp>,
    has_failed: bool,
}

/// The pages under one filter.
#[derive(Default)]
struct Listing {
    /// A place in [`SIZES`].
    size: usize,
    pages: u32,
    page_token: Text,
}

impl Search {
    /// The next page to ask for. `context_id` is the context that the message named, if any.
    pub fn request(&mut self, context_id: &Text) -> ListTasks {
        if context_id.is_empty()
            && self.filters[self.round.filter..].starts_with(&[Filter::Context, Filter::StatusTime])
        {
            self.filters.remove(self.round.filter);
        }
        let (page_size, history_length) = SIZES[self.listing.size];
        let page_token = self.listing.page_token.clone();
        let mut request = ListTasks { page_size, history_length, page_token, ..ListTasks::default() };
        match self.filters[self.round.filter] {
            Filter::Context => request.context_id.clone_from(context_id),
            Filter::StatusTime => request.status_timestamp_after = self.oldest.to_string().into(),
            Filter::None => {}
        }
        request
    }

    /// Takes in a page without the task, and moves to the next page or the next filter.
    fn turn_page(&mut self, page: &TaskPage) {
        let filter = self.filters[self.round.filter];
        let times: Vec<_> = page.tasks.iter().filter_map(status_time).collect();
        if filter != Filter::Context && self.listing.pages == 0 && self.round.newest.is_none() {
            self.round.newest = times.iter().max().copied();
        }
        self.pages += 1;
        self.listing.pages += 1;
        let is_newest_first = times.is_sorted_by(|a, b| a >= b) && times.first() > times.last();
        let is_past_oldest = is_newest_first && times.last().is_some_and(|last| *last < self.oldest);
        let ignores_time = filter == Filter::None && self.rounds == 0 && self.listing.pages < PAGES_DESPITE_TIME;
        let has_more = !page.next_page_token.is_empty() && page.next_page_token != self.listing.page_token;
        if has_more && (ignores_time || !is_past_oldest) && self.listing.pages < PAGES_PER_FILTER {
            self.listing.page_token.clone_from(&page.next_page_token);
        } else {
            self.next_filter();
        }
    }

    fn next_filter(&mut self) {
        self.round.filter += 1;
        self.listing = Listing { size: self.listing.size, ..Listing::default() };
    }

    /// The agent refused the request, for its sizes or else for its filter.
    fn ask_for_less(&mut self) {
        let size = (self.listing.size + 1) % SIZES.len();
        if size == 0 {
            self.filters.remove(self.round.filter);
        }
        self.listing = Listing { size, ..Listing::default() };
    }
}

/// The multiple of [`LOOK_BACK`] that is at least that far before `time`.
fn look_back(time: Timestamp) -> Timestamp {
    let step = LOOK_BACK.as_secs().cast_signed() * 1000;
    Timestamp((time.0 / step - 1) * step)
}

impl Relay {
    pub(super) fn start_search(
        &mut self,
        draft: &mut Draft,
        cause: String,
        failing_since: Option<Timestamp>,
        now: Timestamp,
    ) {
        let sent_at = draft.record().turns()[0].first_sent_at().unwrap_or(now);
        self.last_failure = Some(cause.clone());
        self.delivery = TurnDelivery::Searching(Box::new(Search {
            cause,
            next_at: now,
            filters: vec![Filter::Context, Filter::StatusTime, Filter::None],
            oldest: look_back(sent_at),
            round: Round::default(),
            listing: Listing::default(),
            rounds: 0,
            pages: 0,
            missing_since: None,
            failed_rounds: 0,
            failing_since,
        }));
        if self.policy.start_timeout.is_zero() {
            self.give_up_search(draft, now);
        }
    }

    pub(super) fn next_listing(&self) -> Timestamp {
        match &self.delivery {
            TurnDelivery::Searching(search) if !self.control_call.is_open() => search.next_at,
            _ => NEVER,
        }
    }

    /// The agent answered a listing.
    pub fn listed(&mut self, draft: &mut Draft, page: &TaskPage, now: Timestamp) {
        if !self.control_call.finish(CallKind::List) {
            return;
        }
        self.observe(Observation::TasksListed);
        let sent = SentMessage::first_of(draft.record());
        if let Some(task) = page.tasks.iter().find(|task| sent.started(task)) {
            let remote = Remote { task_id: task.id.clone(), context_id: task.context_id.clone() };
            draft.write(Change::Note("found the task in the agent's list".into()), now);
            self.delivered(draft, remote, Vec::new(), false, now);
            self.last_failure = None;
            self.watch.needs_snapshot = true;
            self.watch.at = now;
            if self.policy.mode == Mode::Stream {
                self.watch.send_stream = SendStream::Cut(now);
            }
        } else if let TurnDelivery::Searching(search) = &mut self.delivery {
            search.turn_page(page);
            self.continue_search(draft, now);
        }
    }

    pub(super) fn listing_failed(&mut self, draft: &mut Draft, failure: &Failure, now: Timestamp) {
        if failure.is_unsupported() && !matches!(failure, Failure::NoRoute(_)) {
            self.observe(Observation::ListingRefused);
        }
        // An agent that had no ListTasks is asked once, since it may have gained it.
        if self.habits.lists_tasks() == Some(false) {
            return self.give_up_search(draft, now);
        }
        let TurnDelivery::Searching(search) = &mut self.delivery else { return };
        let is_first_failure = search.failed_rounds == 0 && !search.round.has_failed;
        match failure {
            // An agent may not know the context yet.
            _ if failure.is_not_found() => search.next_filter(),
            Failure::Refused(_) | Failure::TooLarge(_) if !is_server_error(failure) => search.ask_for_less(),
            _ => {
                search.round.has_failed = true;
                search.next_filter();
                if let Failure::NotSent { retry_after: Some(wait), .. } = failure {
                    search.next_at = now + *wait.min(&self.policy.start_timeout);
                }
                if is_first_failure {
                    self.report(draft, "listing", failure, now);
                }
            }
        }
        self.continue_search(draft, now);
    }

    /// Once a round has ended, plans the next or gives up.
    fn continue_search(&mut self, draft: &mut Draft, now: Timestamp) {
        let TurnDelivery::Searching(search) = &mut self.delivery else { return };
        if search.filters.is_empty() || search.pages >= PAGES_PER_SEARCH {
            return self.give_up_search(draft, now);
        }
        if search.round.filter < search.filters.len() {
            return;
        }
        let round = std::mem::take(&mut search.round);
        let (next_at, until);
        if round.has_failed {
            until = *search.failing_since.get_or_insert(now) + self.policy.start_timeout;
            next_at = retry_at(draft.record(), search.failed_rounds, now);
            search.failed_rounds += 1;
        } else {
            until = *search.missing_since.get_or_insert(now) + SHORT_OUTAGE.min(self.policy.start_timeout);
            next_at = now + ROUNDS.pause(search.rounds);
            search.rounds += 1;
            search.failing_since = None;
            search.oldest = round.newest.map_or(search.oldest, |newest| look_back(newest.min(now)));
        }
        search.next_at = search.next_at.max(next_at.min(until));
        if now >= until {
            self.give_up_search(draft, now);
        }
    }

    fn give_up_search(&mut self, draft: &mut Draft, now: Timestamp) {
        let TurnDelivery::Searching(search) = std::mem::replace(&mut self.delivery, TurnDelivery::new(false, now))
        else {
            return;
        };
        let unlisted = if search.rounds > 0 { " The agent lists no task for it." } else { "" };
        let text = format!("The message may or may not have reached the agent: {}.{unlisted}", search.cause);
        draft.end(Reason::OutcomeUnknown, text, now);
        draft.write(Change::LateOutcome(None), now);
    }
}
