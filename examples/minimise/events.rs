//! Drops sessions, events, and what goes with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::transcript::{Event, HttpEvent, Outgoing, Transcript};
use serde_json::Value;

use crate::goal::Goal;
use crate::without_needless;

type Events = Vec<(Duration, Event)>;

pub fn drop_sessions(goal: &mut Goal) {
    without_needless(goal.best.sessions.clone(), |sessions| {
        goal.attempt(|transcript| transcript.sessions = sessions.to_vec())
    });
}

/// Gives each line of stdout an event of its own, and each body a single one.
pub fn cut_into_lines(goal: &mut Goal) {
    goal.attempt(|transcript| {
        for session in &mut transcript.sessions {
            let (mut events, mut line) = (Events::new(), Vec::new());
            for (at, event) in session.events.drain(..) {
                match (event, events.last_mut()) {
                    (Event::Stdout(bytes), _) => {
                        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
                            line.extend(part);
                            if part.ends_with(b"\n") {
                                events.push((at, Event::Stdout(std::mem::take(&mut line))));
                            }
                        }
                    }
                    (
                        Event::Http(serial, HttpEvent::Body(more)),
                        Some((_, Event::Http(earlier, HttpEvent::Body(body)))),
                    ) if serial == *earlier => body.extend(more),
                    (event, _) => events.push((at, event)),
                }
            }
            session.events = events;
        }
    });
}

pub fn drop_events(goal: &mut Goal) {
    for session in 0..goal.best.sessions.len() {
        let events = goal.best.sessions[session].events.clone();
        without_needless(exchanges(&events), |kept| {
            let kept = kept.iter().flatten().copied().collect();
            goal.attempt(|transcript| transcript.sessions[session].events = only(&events, &kept))
        });
        // A response keeps its head and its end, so that the case could happen.
        let events = goal.best.sessions[session].events.clone();
        let mut kept: BTreeSet<_> = (0..events.len()).collect();
        for place in (0..events.len()).rev() {
            if matches!(
                events[place].1,
                Event::Stdout(_) | Event::Http(_, HttpEvent::Retry(..) | HttpEvent::Body(_))
            ) {
                kept.remove(&place);
                if !goal.attempt(|it| it.sessions[session].events = only(&events, &kept)) {
                    kept.insert(place);
                }
            }
        }
    }
}

/// The places of the events, with those of a request and its reply together.
fn exchanges(events: &Events) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<usize, Vec<usize>>::new();
    let (mut by_serial, mut by_id, mut serial) = (HashMap::new(), HashMap::new(), 0);
    for (place, (_, event)) in events.iter().enumerate() {
        let message: Value = match event {
            Event::Stdout(line) => serde_json::from_slice(line).unwrap_or_default(),
            Event::Sent(outgoing) => outgoing.value().clone(),
            _ => Value::Null,
        };
        let (id, by_client) = (message["id"].to_string(), event.outgoing().is_some());
        let first = match event.refers_to() {
            Some(serial) => by_serial.get(&serial).copied(),
            None if message.get("id").is_none() => None,
            None if message.get("method").is_none() => by_id.remove(&(id, !by_client)),
            None => {
                by_id.insert((id, by_client), place);
                None
            }
        };
        if let Some(outgoing) = event.outgoing() {
            by_serial.insert(serial, first.unwrap_or(place));
            serial += outgoing.serials();
        }
        groups.entry(first.unwrap_or(place)).or_default().push(place);
    }
    groups.into_values().collect()
}

/// The events at the `kept` places, with the serial numbers that they then have.
fn only(events: &Events, kept: &BTreeSet<usize>) -> Events {
    let (mut serials, mut old, mut new) = (HashMap::new(), 0, 0);
    let mut rest = Events::new();
    for (place, (at, event)) in events.iter().enumerate() {
        let taken = event.outgoing().map_or(0, Outgoing::serials);
        if kept.contains(&place) {
            serials.extend((0..taken).map(|offset| (old + offset, new + offset)));
            new += taken;
            let mut event = event.clone();
            if let Event::Http(serial, _) | Event::Deadline(serial) = &mut event {
                *serial = serials.get(serial).copied().unwrap_or(u64::MAX);
            }
            rest.push((*at, event));
        }
        old += taken;
    }
    rest
}

pub fn drop_details(goal: &mut Goal) {
    goal.attempt(|transcript| transcript.limits = Limits::default());
    goal.attempt(|transcript| transcript.only = None);
    goal.attempt(|transcript| transcript.sessions.iter_mut().for_each(|it| it.rank = 0));
    without_needless(goal.best.secrets.clone(), |kept| goal.attempt(|it| it.secrets = kept.into()));
    let changes: [fn(&mut Outgoing); 3] =
        [|it| it.automatic = false, |it| it.made_up = None, |it| it.split.clear()];
    for (session, place) in places(&goal.best) {
        match goal.best.sessions[session].events[place].1.clone() {
            Event::Http(serial, HttpEvent::Head(mut response)) => {
                without_needless(response.headers.0.clone(), |kept| {
                    response.headers.0 = kept.into();
                    let head = Event::Http(serial, HttpEvent::Head(response.clone()));
                    goal.attempt(|it| it.sessions[session].events[place].1 = head)
                });
            }
            _ => {
                for change in changes {
                    goal.attempt(|it| match &mut it.sessions[session].events[place].1 {
                        Event::Sent(outgoing) | Event::Request(_, outgoing) => change(outgoing),
                        _ => {}
                    });
                }
            }
        }
    }
}

/// Makes the times as round as they can be, and lets events share one.
pub fn round_times(goal: &mut Goal) {
    for step in [u64::MAX, 1_000_000, 100_000, 10_000, 1_000] {
        let round = |at: &mut Duration| {
            *at = Duration::from_micros(at.as_micros() as u64 / step * step);
        };
        let events = |it: &mut Transcript| {
            it.sessions.iter_mut().flat_map(|it| &mut it.events).for_each(|(at, _)| round(at));
        };
        if goal.attempt(events) {
            break;
        }
    }
    for (session, place) in places(&goal.best) {
        goal.attempt(|transcript| {
            let events = &mut transcript.sessions[session].events;
            events[place].0 = place.checked_sub(1).map_or(Duration::ZERO, |last| events[last].0);
        });
    }
}

/// Of each event, its session and its place in that.
pub fn places(transcript: &Transcript) -> Vec<(usize, usize)> {
    let sessions = transcript.sessions.iter().enumerate();
    sessions.flat_map(|(index, it)| (0..it.events.len()).map(move |place| (index, place))).collect()
}
