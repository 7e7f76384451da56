//! Servers on real SDKs, alone and behind nginx.

use mcp_conform_suite::ledger::Rule;

use crate::mock::free_port;
use crate::support::*;

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn no_sdk_server_has_an_error_that_it_lacks_over_stdio() {
    let servers = sdk_servers();
    let modes = servers.iter().flat_map(|server| [(server, "http", "mcp"), (server, "sse", "sse")]);
    for_each(
        modes.filter(|(server, mode, _)| server[mode] == true).collect(),
        |(server, mode, path)| {
            let port = free_port().to_string();
            let url = format!("http://127.0.0.1:{port}/{path}");
            let report = report(
                &[&["--url", &url, "--"], &argv(server)[..], &[&format!("--{mode}"), &port]]
                    .concat(),
            );
            let mut found = errors(&report);
            if !found.is_empty() {
                let own = errors(&crate::support::report(&[&["--"], &argv(server)[..]].concat()));
                found.retain(|error| !own.contains(error));
            }
            match report["verdict"] != "untested" && found.is_empty() {
                true => Ok(()),
                false => Err(format!(
                    "{} over {mode}: {found:?} {}",
                    server["name"], report["servers"][0]["untested"]
                )),
            }
        },
    );
}

#[cfg(unix)]
#[test]
#[ignore = "needs MCP_CONFORM_SDKS and nginx"]
fn a_deployment_shows_the_faults_that_it_was_given() {
    let faults = ["error session-lost: server", "warning stream-buffered: server"];
    assert!(sdks().is_dir(), "the deployment runs a server from there");
    for_each(vec![("right", false), ("wrong", true)], |(mode, is_faulty)| {
        let port = free_port().to_string();
        let url = format!("http://127.0.0.1:{port}/mcp");
        let serve = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/deployment/serve");
        let token = "Authorization: Bearer fixture-token";
        let report = report(&[
            "--url",
            &url,
            "--header",
            token,
            "--revision",
            "2025-11-25",
            "--",
            serve,
            mode,
            &port,
        ]);
        let found = findings(&report);
        let as_given =
            faults.iter().all(|fault| found.iter().any(|other| other == fault) == is_faulty);
        let is_of_transport = |error: &&String| {
            let rule = Rule::from_id(error.split([' ', ':']).nth(1).unwrap()).unwrap();
            ["http", "authorization"].contains(&rule.info().area)
        };
        let blamed = errors(&report).iter().filter(is_of_transport).count();
        match as_given && report["verdict"] != "untested" && blamed == usize::from(is_faulty) {
            true => Ok(()),
            false => Err(format!("{mode}: {found:?} {}", report["servers"][0]["untested"])),
        }
    });
}
