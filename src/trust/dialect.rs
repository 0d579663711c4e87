//! The dialect that an agent really speaks, in the form in which it is stored.

use serde::{Deserialize, Serialize};

use crate::a2a::{AgentCard, Interface, Version};

/// One of a card's interfaces, in the version that works there. It holds no URL, since that may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredDialect {
    /// The interface's position in the card.
    interface: usize,
    version: Version,
}

impl StoredDialect {
    /// `None` if the card has no interface at that address.
    pub fn of(spoken: &Interface, card: &AgentCard) -> Option<Self> {
        let same = |it: &Interface| (&it.url, it.binding, &it.tenant) == (&spoken.url, spoken.binding, &spoken.tenant);
        Some(Self { interface: card.supported_interfaces.iter().position(same)?, version: spoken.version })
    }

    /// The interface to call.
    pub fn interface(self, card: &AgentCard) -> Option<Interface> {
        Some(Interface { version: self.version, ..card.supported_interfaces.get(self.interface)?.clone() })
    }
}
