//! A list as one connection saw it, noted so that connections can be compared.

use std::rc::Rc;
use std::time::Duration;

use crate::report::Excerpt;
use crate::session::Kind;

#[derive(Clone, Debug)]
pub struct Sighting {
    pub kind: Kind,
    /// In the server's order.
    pub keys: Rc<[String]>,
    /// When its session began, on the run's clock. That also tells sessions apart.
    pub session: Duration,
    /// When the walk began and ended, on the same clock.
    pub asked: Duration,
    pub answered: Duration,
    /// How long the session had been open.
    pub age: Duration,
    pub names_client: bool,
    pub reply: Excerpt,
}
