//! The server's requests: which are open, the client's answers to them, and what led to them.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::tasks::Tasks;
use super::{Exchange, Id, Message, Sent, Session};
use crate::client::{META_TASK, QUESTIONS};
use crate::json::JsonExt;

/// Past these, the oldest request that has no answer is forgotten.
const OPEN_KEPT: usize = 1024;
const OPEN_BYTES: usize = 16 << 20;
const CAUSES_KEPT: usize = 32;
const NAMES_KEPT: usize = 1024;

/// A request of the server, and the client's answer.
#[derive(Debug)]
pub struct ServerExchange {
    pub request: Rc<Message>,
    pub answer: Rc<Sent>,
}

#[derive(Default)]
pub struct ServerRequests {
    /// For each tool, prompt and resource that asked the client for something, the first request
    /// at which it did.
    pub causes: Vec<Rc<Sent>>,
    /// For each of those, its first request of each kind, in a session with a handshake.
    pub questions: Vec<(Rc<Sent>, Rc<Message>)>,
    /// For each name or URI, the first request for its work that came to an end.
    finished: HashMap<String, Rc<Sent>>,
    /// Those without an answer, oldest first.
    open: VecDeque<(Id, Rc<Message>)>,
    open_bytes: usize,
}

impl ServerRequests {
    /// The oldest with this id that has no answer.
    pub(super) fn get(&self, id: &Id) -> Option<&Rc<Message>> {
        self.open.iter().find_map(|(open, request)| (open == id).then_some(request))
    }

    /// Whether the same work has come to an end in this session. If it asked for something with
    /// another `method`, the answer may have stopped it before it came to this one.
    pub fn has_done_without(&self, work: &Sent, method: &str) -> bool {
        let own = work.target().1.as_str().and_then(|name| self.finished.get(name));
        let is_other = |(cause, question): &(Rc<Sent>, Rc<Message>)| {
            cause.repeats(work) && question.method() != method
        };
        own.is_some_and(|own| own.repeats(work)) && !self.questions.iter().any(is_other)
    }

    fn add(&mut self, id: Id, request: &Rc<Message>) {
        while self.open.len() >= OPEN_KEPT || self.open_bytes > OPEN_BYTES {
            self.take(0);
        }
        self.open_bytes += request.bytes.len();
        self.open.push_back((id, request.clone()));
    }

    fn take(&mut self, place: usize) -> Option<Rc<Message>> {
        let (_, request) = self.open.remove(place)?;
        self.open_bytes -= request.bytes.len();
        Some(request)
    }

    /// Pairs an answer with the oldest open request that has its id.
    pub(super) fn pair(&mut self, answer: &Rc<Sent>) -> Option<ServerExchange> {
        let id = answer.message.id()?;
        let request = self.take(self.open.iter().position(|(open, _)| *open == id)?)?;
        Some(ServerExchange { request, answer: answer.clone() })
    }

    pub(super) fn note_reply(&mut self, exchange: &Exchange, tasks: &Tasks) {
        if exchange.asks_for_input() {
            return self.note_cause(&exchange.request);
        }
        let work = match exchange.method() {
            "tasks/result" => {
                tasks.creation(exchange.request.params().field("taskId")).map(|it| &it.request)
            }
            _ => exchange.task().is_null().then_some(&exchange.request),
        };
        if let Some(work) = work.filter(|work| work.is_work() && work.is_legal())
            && let Some(name) = work.target().1.as_str()
            && !self.finished.contains_key(name)
            && self.finished.len() < NAMES_KEPT
        {
            self.finished.insert(name.to_owned(), work.clone());
        }
    }

    fn note_question(&mut self, cause: &Rc<Sent>, call: &Rc<Message>) {
        let is_same = |(other, question): &(Rc<Sent>, Rc<Message>)| {
            other.target() == cause.target() && kind_of(question) == kind_of(call)
        };
        if self.questions.len() < CAUSES_KEPT && !self.questions.iter().any(is_same) {
            self.questions.push((cause.clone(), call.clone()));
        }
    }

    fn note_cause(&mut self, request: &Rc<Sent>) {
        let is_new = self.causes.iter().all(|cause| cause.target() != request.target());
        if is_new && request.is_legal() && request.is_work() && self.causes.len() < CAUSES_KEPT {
            self.causes.push(request.clone());
        }
    }
}

/// What decides which capability a request of the server needs.
fn kind_of(question: &Message) -> (&str, bool) {
    let params = question.params();
    (question.method(), params.field("mode") == "url" || params.member("tools").is_some())
}

impl Session {
    /// The requests of the client of which one must have led to a request of the server. For a
    /// task that is the call that created it.
    pub fn causes_of(&self, question: &Message) -> Vec<Rc<Sent>> {
        let creator = |task_id| self.tasks.creation(task_id).map(|made| made.request.clone());
        if let Some(task_id) = question.meta(META_TASK).member("taskId") {
            return creator(task_id).into_iter().collect();
        }
        let cause = |sent: &'_ Rc<Sent>| match sent.method() {
            "tasks/result" => {
                let creation = self.tasks.creation(sent.params().field("taskId"))?;
                Some(creation.request.clone())
            }
            _ => sent.is_work().then(|| sent.clone()),
        };
        self.in_flight().filter(|sent| !sent.cancelled.get()).filter_map(cause).collect()
    }

    pub(super) fn note_server_request(&mut self, call: &Rc<Message>) {
        if let Some(id) = call.id() {
            self.server_requests.add(id, call);
        }
        if QUESTIONS.contains(&call.method()) {
            let causes = self.causes_of(call);
            if let [cause] = &causes[..] {
                self.server_requests.note_question(cause, call);
            }
            for cause in causes {
                if !cause.asked.get() {
                    cause.asked.set(true);
                    self.server_requests.note_cause(&cause);
                }
            }
        }
    }
}
