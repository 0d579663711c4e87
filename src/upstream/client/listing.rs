//! Lets searches that ask for the same page of tasks at the same time share one call.
//!
//! After a crash, many tasks search the same list. The slower the agent answers, the more of them share a call.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;

use super::{Client, Context};
use crate::a2a::{Failure, Json, Request, Response, TaskPage};
use crate::tasks::Digest;
use crate::upstream::decode::invalid;

const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

type Listing = BoxFuture<'static, Result<Arc<TaskPage>, Failure>>;

/// The ListTasks calls in flight.
#[derive(Default)]
pub(super) struct Listings(Mutex<HashMap<Digest, WeakShared<Listing>>>);

impl Client {
    /// Calls ListTasks, or joins an equal call that is in flight.
    pub(in crate::upstream) async fn list(&self, request: Request, context: Context) -> Result<Arc<TaskPage>, Failure> {
        // Whatever may decide which tasks the agent shows has to be equal.
        let headers: Vec<_> =
            context.headers.iter().filter(|(name, _)| !TRACE_HEADERS.contains(&name.as_str())).collect();
        let key = Digest::of(&[Json::of(&(&request, &context.principal, &context.extensions, headers)).get()]);
        let call = {
            let mut listings = self.0.listings.0.lock();
            listings.get(&key).and_then(WeakShared::upgrade).unwrap_or_else(|| {
                let call = self.clone().list_alone(key, request, context).boxed().shared();
                listings.retain(|_, call| call.upgrade().is_some());
                listings.extend(call.downgrade().map(|weak| (key, weak)));
                call
            })
        };
        call.await
    }

    async fn list_alone(self, key: Digest, request: Request, context: Context) -> Result<Arc<TaskPage>, Failure> {
        let answer = self.call_optional(&request, &context).await;
        self.0.listings.0.lock().remove(&key);
        match answer?.response {
            Response::Tasks(page) => Ok(Arc::new(page)),
            _ => Err(invalid("it is not a list of tasks")),
        }
    }
}
