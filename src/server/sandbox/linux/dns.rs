//! A name server that refuses every query at once, and reports the name that was asked for.

use std::io;
use std::net::UdpSocket;

use mcp_conform_suite::touch::{Touch, TouchKind};

use super::sockets::Reporter;

pub const RESOLV_CONF: &str = "nameserver 127.0.0.1\noptions attempts:1\n";

const HEADER: usize = 12;
const IS_RESPONSE: u8 = 0x80;
const REFUSED: u8 = 5;

pub fn refuse_all() -> io::Result<()> {
    let (socket, reporter) = (UdpSocket::bind("127.0.0.1:53")?, Reporter::open()?);
    let own_name = nix::unistd::gethostname()?;
    let serve = move || {
        let mut packet = [0; 1500];
        while let Ok((length, sender)) = socket.recv_from(&mut packet) {
            let query = &mut packet[..length];
            let Some(name) = name_in(query) else { continue };
            // A program that asks where it runs is not reaching out.
            if own_name != *name && !name.ends_with(".arpa") {
                reporter.report(&Touch { kind: TouchKind::Contacted, target: name });
            }
            (query[2], query[3]) = (query[2] | IS_RESPONSE, REFUSED);
            _ = socket.send_to(query, sender);
        }
    };
    std::thread::Builder::new().spawn(serve).map(drop)
}

/// The name in the first question, which is a row of labels that each follow their length.
fn name_in(query: &[u8]) -> Option<String> {
    let (mut rest, mut labels) = (query.get(HEADER..)?, Vec::new());
    while let (&length @ 1.., tail) = rest.split_first()? {
        let label;
        (label, rest) = tail.split_at_checked(length.into())?;
        labels.push(String::from_utf8_lossy(label));
    }
    Some(labels.join(".").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_read_from_a_whole_query_only() {
        let query = [&[0; HEADER][..], b"\x03API\x07example\x00\x00\x01\x00\x01"].concat();
        assert_eq!(name_in(&query).as_deref(), Some("api.example"));
        assert!((0..HEADER + 13).all(|length| name_in(&query[..length]).is_none()));
    }
}
