//! The server's requests: which are open, the client's answers to them, and what led to them.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashSet;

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
    /// For each of those, its first request of each method, in a session with a handshake.
    pub questions: Vec<(Rc<Sent>, Rc<Message>)>,
    /// The tools and prompts, by name, that have answered without asking for anything.
    self_sufficient: HashSet<String>,
    /// Those without an answer, oldest first.
    open: VecDeque<(Id, Rc<Message>)>,
    open_bytes: usize,
}

impl ServerRequests {
    /// The oldest with this id that has no answer.
    pub(super) fn get(&self, id: &Id) -> Option<&Rc<Message>> {
        self.open.iter().find_map(|(open, request)| (open == id).then_some(request))
    }

    /// Whether the tool or prompt that `work` addresses has answered without asking for anything.
    pub fn has_done_without(&self, work: &Sent) -> bool {
        work.params().text("name").is_some_and(|name| self.self_sufficient.contains(name))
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

    pub(super) fn note_reply(&mut self, exchange: &Exchange) {
        let request = &exchange.request;
        if exchange.asks_for_input() {
            self.note_cause(request);
        } else if let Some(name) = request.params().text("name")
            && !self.self_sufficient.contains(name)
            && self.self_sufficient.len() < NAMES_KEPT
            && request.is_legal()
            && !request.asked.get()
            && exchange.task().is_null()
        {
            self.self_sufficient.insert(name.to_owned());
        }
    }

    fn note_question(&mut self, cause: &Rc<Sent>, call: &Rc<Message>) {
        let is_same = |(other, question): &(Rc<Sent>, Rc<Message>)| {
            other.target() == cause.target() && question.method() == call.method()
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
