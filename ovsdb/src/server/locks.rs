//! Named locks that clients use to take turns (RFC 7047, section 4.1.8).

use std::collections::{HashMap, VecDeque};

use super::ClientId;

#[derive(Clone, Copy, Debug)]
struct Claim {
    client: ClientId,
    stole: bool,
}

/// For each lock its owner, then those that wait for it.
#[derive(Debug, Default)]
pub(super) struct Locks(HashMap<String, VecDeque<Claim>>);

impl Locks {
    pub fn owner(&self, name: &str) -> Option<ClientId> {
        self.0.get(name)?.front().map(|claim| claim.client)
    }

    pub fn enqueue(&mut self, name: &str, client: ClientId) {
        self.0.entry(name.to_owned()).or_default().push_back(Claim { client, stole: false });
    }

    /// Returns the previous owner. It gets the lock back later, unless it had stolen it too.
    pub fn steal(&mut self, name: &str, client: ClientId) -> Option<ClientId> {
        let victim = self.owner(name);
        let queue = self.0.entry(name.to_owned()).or_default();
        queue.pop_front_if(|owner| owner.stole);
        queue.push_front(Claim { client, stole: true });
        victim
    }

    /// Withdraws a claim. Returns the client that becomes the owner through this.
    pub fn release(&mut self, name: &str, client: ClientId) -> Option<ClientId> {
        let was_owner = self.owner(name) == Some(client);
        let queue = self.0.get_mut(name)?;
        queue.retain(|claim| claim.client != client);
        if queue.is_empty() {
            self.0.remove(name);
        }
        self.owner(name).filter(|_| was_owner)
    }
}
