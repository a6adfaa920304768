//! The JSON-RPC methods other than `transact` (RFC 7047, section 4.1, and ovsdb-server(7)).

use std::time::Instant;

use serde_json::{Value, json};

use super::monitor::{Dialect, Monitor};
use super::session::{Blocked, check_room};
use super::{ClientId, Server};
use crate::atom::is_identifier;
use crate::atom::parse_bare_uuid;
use crate::error::{Error, Result};
use crate::jsonrpc::Message;

/// How many characters of a request a debug log has.
const MAX_LOGGED: usize = 2000;

/// A reply's result or error. Clients tell the errors that are bare strings apart by their text.
type Answer = Result<Value, Value>;

impl Server {
    pub(super) fn handle_message(&mut self, client: ClientId, message: Message, now: Instant) {
        if let Message::Request { method, params, .. } = &message {
            tracing::debug!(
                "client {} sends {method} {:.MAX_LOGGED$}",
                client.0,
                json!(params).to_string()
            );
        }
        match message {
            Message::Request { id, method, mut params } if method == "transact" => {
                match self.find_database(params.first()) {
                    Ok(database) => {
                        params.remove(0);
                        let job = Blocked::new(id, database, params, now);
                        let changed = self.attempt(client, job, now);
                        self.retry_blocked(now, changed);
                    }
                    Err(error) => self.reply(client, id, Err(error.into())),
                }
            }
            Message::Request { id, method, params } if method == "echo" => {
                self.reply(client, id, Ok(params.into()));
            }
            Message::Request { id, method, params } => {
                let answer = self.answer(client, &method, &params);
                self.reply(client, id, answer);
            }
            Message::Notification { method, params } if method == "cancel" => {
                let blocked = &mut self.session(client).blocked;
                if let Some(at) = blocked.iter().position(|job| params.first() == Some(&job.id)) {
                    let id = blocked.remove(at).id;
                    self.reply(client, id, Err(json!("canceled")));
                }
            }
            Message::Notification { .. } | Message::Reply { .. } => {}
        }
    }

    fn answer(&mut self, client: ClientId, method: &str, params: &[Value]) -> Answer {
        Ok(match (method, params) {
            ("list_dbs", _) => self.stores.iter().map(|it| it.db.schema().name.clone()).collect(),
            ("get_schema", _) => {
                self.stores[self.find_database(params.first())?].db.schema().to_json()
            }
            ("get_server_id", _) => json!(self.id),
            // Databases never come, go or change schema while the server runs.
            ("set_db_change_aware", [Value::Bool(_)]) => json!({}),
            ("monitor", [db, id, requests]) => {
                self.monitor(client, Dialect::Monitor, db, id, requests)?
            }
            ("monitor_cond", [db, id, requests]) => {
                self.monitor(client, Dialect::Cond, db, id, requests)?
            }
            ("monitor_cond_since", [db, id, requests, Value::String(last_seen)]) => {
                parse_bare_uuid(last_seen)?;
                self.monitor(client, Dialect::CondSince, db, id, requests)?
            }
            ("monitor_cond_change", [old_id, id, requests]) => {
                self.change_monitor(client, old_id, id, requests)?
            }
            ("monitor_cancel", [id]) => {
                let at = self.find_monitor(client, id).ok_or("unknown monitor")?;
                self.session(client).monitors.remove(at);
                json!({})
            }
            ("lock" | "steal", [Value::String(name)]) if is_identifier(name) => {
                self.lock(client, name, method == "steal")?
            }
            ("unlock", [Value::String(name)]) => self.unlock(client, name)?,
            ("convert", _) => {
                Err(Error::new("not supported", "the schema cannot change while in use"))?
            }
            (
                "set_db_change_aware"
                | "monitor"
                | "monitor_cond"
                | "monitor_cond_since"
                | "monitor_cond_change"
                | "monitor_cancel"
                | "lock"
                | "steal"
                | "unlock",
                _,
            ) => Err(Error::syntax(format!("invalid parameters for {method}")))?,
            _ => Err("unknown method")?,
        })
    }

    fn find_database(&self, name: Option<&Value>) -> Result<usize> {
        let name = name.and_then(Value::as_str);
        let name = name.ok_or_else(|| Error::syntax("the first parameter must name a database"))?;
        let found = self.stores.iter().position(|store| store.db.schema().name == name);
        found.ok_or_else(|| Error::new("unknown database", format!("no database named {name}")))
    }

    fn find_monitor(&mut self, client: ClientId, id: &Value) -> Option<usize> {
        self.session(client).monitors.iter().position(|monitor| monitor.id() == id)
    }

    fn check_new_monitor_id(&mut self, client: ClientId, id: &Value) -> Result<()> {
        self.find_monitor(client, id).map_or(Ok(()), |_| Err(Error::syntax("duplicate monitor ID")))
    }

    fn monitor(
        &mut self,
        client: ClientId,
        dialect: Dialect,
        database: &Value,
        id: &Value,
        requests: &Value,
    ) -> Result<Value> {
        let database = self.find_database(Some(database))?;
        self.check_new_monitor_id(client, id)?;
        check_room(self.session(client).monitors.len(), "monitors")?;
        let db = &self.stores[database].db;
        let monitor = Monitor::new(id.clone(), database, dialect, db, requests)?;
        let initial = monitor.initial(db);
        self.session(client).monitors.push(monitor);
        Ok(initial)
    }

    fn change_monitor(
        &mut self,
        client: ClientId,
        old_id: &Value,
        id: &Value,
        requests: &Value,
    ) -> Result<Value> {
        let at = self.find_monitor(client, old_id);
        let at = at.ok_or_else(|| Error::syntax("unknown monitor session"))?;
        if id != old_id {
            self.check_new_monitor_id(client, id)?;
        }
        let monitor =
            &mut self.sessions.get_mut(&client).expect("the client is connected").monitors[at];
        if monitor.dialect == Dialect::Monitor {
            return Err(Error::syntax("the monitor was made without conditions"));
        }
        monitor.change_conditions(&self.stores[monitor.database].db, requests)?;
        monitor.rename(id.clone());
        Ok(json!({}))
    }

    fn lock(&mut self, client: ClientId, name: &str, steal: bool) -> Result<Value> {
        let requested = &mut self.session(client).locks;
        check_room(requested.len(), "locks")?;
        if !requested.insert(name.to_owned()) {
            return Err(Error::syntax(format!("must unlock {name} before asking for it again")));
        }
        if !steal {
            self.locks.enqueue(name, client);
        } else if let Some(victim) = self.locks.steal(name, client) {
            self.notify_of_lock(victim, "stolen", name);
        }
        Ok(json!({"locked": self.locks.owner(name) == Some(client)}))
    }

    fn unlock(&mut self, client: ClientId, name: &str) -> Result<Value> {
        if !self.session(client).locks.remove(name) {
            return Err(Error::syntax(format!("unlock of {name} without lock or steal")));
        }
        self.release_lock(client, name);
        Ok(json!({}))
    }

    pub(super) fn release_lock(&mut self, client: ClientId, name: &str) {
        if let Some(heir) = self.locks.release(name, client) {
            self.notify_of_lock(heir, "locked", name);
        }
    }

    fn notify_of_lock(&mut self, client: ClientId, event: &str, name: &str) {
        let notification =
            Message::Notification { method: event.into(), params: vec![name.into()] };
        self.session(client).send(&notification);
    }
}
