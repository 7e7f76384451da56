//! Ends a session, and its server.

use std::rc::Rc;

use mcp_conform_suite::http::Overrides;
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::session::{Ending, HttpSession, Legality, Outgoing, Sent};
use mcp_conform_suite::transcript::{Event, ServerExit};

use super::{Connection, opening};
use crate::timing;

/// Waits for the replies that are owed, and ends the session as a host would.
pub async fn close(mut connection: Connection) -> Judge {
    if connection.session().is_open() {
        await_last_replies(&mut connection).await;
    }
    if connection.session().http.is_some() {
        end_http_session(&mut connection).await;
    } else if !connection.is_over() {
        await_exit(&mut connection).await;
    }
    abandon(connection).await
}

/// Ends the session and the server at once, with no verdict on whatever is still open.
pub async fn abandon(mut connection: Connection) -> Judge {
    let session = connection.session();
    // The next session must not inherit a server that is stuck, if it is ours to start again.
    let has_failed = matches!(session.ending, Some(Ending::Hung))
        || connection.loss().is_some() && connection.config.target.launch().is_some();
    if session.http.is_some() && has_failed {
        connection.transport.terminate();
    }
    give_up(&mut connection);
    connection.transport.stop().await;
    connection.judge
}

pub fn give_up(connection: &mut Connection) {
    connection.observe(Event::Abandoned);
}

pub fn close_input(connection: &mut Connection) {
    if !connection.session().input_closed {
        connection.observe(Event::InputClosed);
        connection.transport.close_input();
    }
}

async fn await_last_replies(connection: &mut Connection) {
    connection.wait_out(|_| false).await;
    let may_be_refused = |sent: &Rc<Sent>| {
        use Legality::*;
        matches!(
            sent.legality(),
            BadParams | BadValue | MissingMeta | UnsupportedVersion | Undeclared
        ) && !sent.cancelled.get()
    };
    let done = |this: &Connection| !this.session().in_flight().any(may_be_refused);
    connection.wait_for(timing::LATE_REFUSAL, done).await;
}

async fn await_exit(connection: &mut Connection) {
    let is_stateless = connection.session().revision.is_stateless();
    let limit = timing::exit(opening::start_up(connection).unwrap_or_default(), is_stateless);
    close_input(connection);
    if !connection.wait_for(limit, Connection::is_over).await {
        connection.observe(Event::Terminated);
        connection.transport.terminate();
        connection.wait_for(timing::EXIT_AFTER_SIGTERM, Connection::is_over).await;
    }
}

/// Sends the DELETE of a host, and sees whether the session is really over.
async fn end_http_session(connection: &mut Connection) {
    let holds = |connection: &Connection, test: fn(&HttpSession) -> bool| {
        connection.session().http.as_ref().is_some_and(test)
    };
    connection.await_responses().await;
    connection.wait_for(timing::STREAM_END, |this| !holds(this, HttpSession::has_lingering)).await;
    if holds(connection, |http| http.session_id.is_some() && !http.ended)
        && let Some(delete) = connection.write_own(Outgoing::bodiless(Overrides::method("DELETE")))
    {
        connection.await_response(&delete).await;
        // A 404 is right only if the session was over already.
        let is_unknown = delete.sent().http.as_ref().is_some_and(|it| it.status() == 404);
        if (is_unknown || holds(connection, |http| http.ended))
            && let Some(ping) = connection.ping()
        {
            connection.await_response(&ping).await;
        }
    }
    if !connection.is_over() {
        close_input(connection);
        connection.observe(Event::Gone(ServerExit::Closed("connection".into())));
    }
}
