//! The deviations from the specification that the gateway tolerates in agents.

use std::fmt;
use std::ops::BitOrAssign;

macro_rules! departures {
    ($($departure:ident = $code:literal: $meaning:literal,)*) => {
        /// One kind of departure. Its words are the gateway's own, and never quote the agent.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Departure {
            $(#[doc = $meaning] $departure,)*
        }

        impl Departure {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$departure,)*];

            /// The stable code, such as `message-chunks`.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$departure => $code,)*
                }
            }

            /// What the agent did, as a sentence.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$departure => $meaning,)*
                }
            }
        }
    };
}

departures! {
    WrongDialect = "wrong-dialect": "It does not speak the version or binding that its card gives.",
    MixedVersions = "mixed-versions": "It used a shape, wrapper or name of the other A2A version.",
    WrongFraming = "wrong-framing": "Its reply was not framed as its binding prescribes.",
    MissingField = "missing-field": "It left out a required field.",
    InvalidField = "invalid-field": "It gave a field a value of the wrong type.",
    EmptyContent = "empty-content": "It sent an artifact or a message without parts.",
    MessageInTask = "message-in-task": "It streamed a Message after its task had begun.",
    MessageChunks = "message-chunks": "It streamed one message in several pieces under one id.",
    EventAfterEnd = "event-after-end": "It said more after the status that ended its task.",
    UnstreamedOutput = "unstreamed-output": "Its record of a task held output that its stream left out.",
    AnswerInHistory = "answer-in-history": "It gave its answer in the history alone.",
    ForeignHistory = "foreign-history": "A task's history held the turns of earlier tasks.",
    NewTaskId = "new-task-id": "It answered a follow-up under another task id.",
    ErrorInTask = "error-in-task": "It reported an error in place of a failed status.",
    StaleRecord = "stale-record": "Its record of a task stayed behind what its stream had said.",
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code())
    }
}

/// A set of departures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Departures(u32);

impl Departures {
    /// Adds one.
    pub fn insert(&mut self, departure: Departure) {
        self.0 |= 1 << departure as u32;
    }

    /// Whether the set holds this one.
    pub fn contains(self, departure: Departure) -> bool {
        self.0 & 1 << departure as u32 != 0
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Those that are not in `other`.
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Each of them.
    pub fn iter(self) -> impl Iterator<Item = Departure> {
        Departure::ALL.iter().copied().filter(move |departure| self.contains(*departure))
    }
}

impl BitOrAssign for Departures {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
