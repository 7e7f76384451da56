//! Runs a script on an open session.

use mcp_conform_suite::client::{self, ping_method};
use mcp_conform_suite::script::{Body, Script};
use mcp_conform_suite::session::Outgoing;

use super::client::Client;

impl Client<'_> {
    pub async fn play(&mut self, script: &Script) {
        for step in &script.steps {
            if !self.is_alive().await {
                return;
            }
            let mut outgoing = match step.body.clone() {
                Body::Request { method, params, id } => {
                    let method = method.replace("${ping}", ping_method(self.revision()));
                    Outgoing::json(self.connection.request(id, &method, params))
                }
                Body::Notify { method, params } => {
                    Outgoing::json(client::message(None, &method, params))
                }
                Body::Message(message) => Outgoing::json(message),
                Body::Raw(bytes) => Outgoing::raw(bytes),
            };
            outgoing.split.clone_from(&step.split);
            if let Some(ticket) = self.write(outgoing).await.filter(|_| step.wait) {
                self.wait_patiently(&ticket).await;
            }
        }
    }
}
