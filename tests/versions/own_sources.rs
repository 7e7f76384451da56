//! A project gets its own packages, though the public index has a `helper` too, and its files
//! come to no harm.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::registries::{self, write};
use crate::{Desk, contents, give_uv, python_desk};

const PYTHON: &str = "matrix --sdk pypi:demo-sdk --versions 1.0.0 -- python3 server.py";
const NODE: &str = "matrix --sdk npm:demo-sdk --versions latest -- node app/server.js";

/// It has no needs, and so builds without an index.
const BACKEND: &str = "import zipfile
def build_wheel(folder, *_, **__):
    name = 'helper-9-py3-none-any.whl'
    with zipfile.ZipFile(f'{folder}/{name}', 'w') as wheel:
        wheel.write('helper.py')
        wheel.writestr('helper-9.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: helper\\nVersion: 9')
        wheel.writestr('helper-9.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')
        wheel.writestr('helper-9.dist-info/RECORD', '')
    open('built', 'w')
    return name
build_editable = build_wheel
";

/// The server starts only with the `helper` of the folder `library`.
fn with_library(manifest: &str, library: &str) -> Desk {
    let server = "import helper, demo_sdk\nassert helper.VERSION == 'own'\ndemo_sdk.serve()";
    let mut desk = Desk::with(&[("pyproject.toml", manifest), ("server.py", server)]);
    let own = "[project]\nname = 'helper'\nversion = '9'\n[build-system]\nrequires = []\n\
               build-backend = 'backend'\nbackend-path = ['.']";
    for (name, text) in
        [("pyproject.toml", own), ("backend.py", BACKEND), ("helper.py", "VERSION = 'own'")]
    {
        write(&desk.path(library).join(name), text);
    }
    registries::wheels(&desk.path("wheels"));
    give_uv(&mut desk, "wheels");
    desk
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn a_python_package_from_a_path_or_a_workspace_is_the_projects_own() {
    let project =
        "[project]\nname = 'app'\nversion = '1'\ndependencies = ['helper', 'demo-sdk>1']\n";
    let workspace = "[tool.uv]\nsources.helper.workspace = true\nworkspace.members = ['lib']";
    let poetry = "[tool.poetry.dependencies]\nhelper = { path = '../lib' }\n\
                  absent = { version = '^1', platform = 'plan9' }\nspare = { version = '*', optional = true }";
    for (manifest, library) in [
        (&*format!("{project}[tool.uv.sources]\nhelper = {{ path = '../lib' }}"), "lib"),
        (&*format!("{project}{workspace}"), "project/lib"),
        (poetry, "lib"),
    ] {
        let desk = with_library(manifest, library);
        desk.run(PYTHON).ends(0, "pass");
        assert!(!desk.path(library).join("built").exists(), "it was built in the user's folder");
        write(&desk.path(library).join("helper.py"), "VERSION = 'edited'");
        desk.run(PYTHON).ends(2, "won't start");
    }
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn a_package_that_the_users_environment_has_from_a_folder_is_taken_from_there() {
    let desk = with_library("[project]\nname = 'app'\ndependencies = ['helper']", "lib");
    let (own, library) = (desk.path("own"), desk.path("lib"));
    let run = |words: &[&str]| {
        let mut uv = std::process::Command::new("uv");
        assert!(uv.args(words).envs(desk.env.clone()).status().unwrap().success());
    };
    run(&["venv", "-q", "--python", "python3", own.to_str().unwrap()]);
    run(&["pip", "install", "-q", "--python", own.to_str().unwrap(), library.to_str().unwrap()]);
    desk.run(&PYTHON.replace("python3", "../own/bin/python")).ends(0, "pass");
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn the_index_that_pip_is_set_to_is_used_though_uv_is_there() {
    let mut desk = python_desk();
    fs::create_dir(desk.path("public")).unwrap();
    give_uv(&mut desk, "public");
    desk.run(&PYTHON.replace(" -- ", " --with 'helper<2' -- ")).ends(0, "pass");
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn releases_come_from_where_pip_installs_though_it_is_quiet_and_a_variable_is_empty() {
    let mut desk = python_desk();
    fs::create_dir(desk.path("public")).unwrap();
    give_uv(&mut desk, "public");
    let (file, wheels) = (desk.path("pip.conf"), desk.path("wheels"));
    write(&file, &format!("[global]\nquiet = 1\n[install]\nfind-links = {}", wheels.display()));
    desk.env.push(("PIP_CONFIG_FILE", file.display().to_string()));
    desk.env.push(("PIP_FIND_LINKS", String::new()));
    desk.run(&PYTHON.replace("1.0.0 -- ", "..1.0.0 --with 'helper<2' -- ")).ends(0, "pass");
}

#[test]
#[ignore = "needs python3"]
fn latest_is_what_the_servers_python_can_run_whatever_is_on_the_path() {
    let mut desk = python_desk();
    let link = |version, needs| {
        let wheel = format!("wheels/demo_sdk-{version}-py3-none-any.whl");
        format!("<a href='{wheel}' data-requires-python='{needs}'>demo_sdk</a>")
    };
    write(&desk.path("index.html"), &(link("1.1.0", "==3.5.*") + &link("1.2.0", "&gt;=3.6")));
    desk.env.push(("PIP_FIND_LINKS", desk.path("index.html").display().to_string()));
    // It only tells its version, which is enough to choose a release.
    let python = desk.path("old/python");
    write(&python, "#!/bin/sh\n[ $1 = -I ] && echo '{\"version\": \"3.5.10\", \"origins\": {}}'");
    fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
    let ran = desk.run("matrix --sdk pypi:demo-sdk --versions latest -- ../old/python server.py");
    assert_eq!(ran.ends(2, "won't install").json["versions"][0]["version"], "1.1.0");
}

#[test]
#[ignore = "needs python3"]
fn an_index_that_we_cannot_use_is_refused_by_name() {
    let poetry = "[[tool.poetry.source]]\nname = 'inhouse'\nurl = 'https://index.invalid'";
    Desk::with(&[("pyproject.toml", poetry), ("server.py", "")]).run(PYTHON).ends(2, "`inhouse`");
    let yarn = Desk::with(&[("package.json", "{}"), (".yarnrc.yml", "npmRegistryServer: x")]);
    yarn.run(NODE).ends(2, ".yarnrc.yml");
}

#[test]
#[ignore = "needs python3"]
fn nothing_is_written_through_a_link_and_no_copy_of_a_secret_stays() {
    let desk = python_desk();
    let server = "import demo_sdk\nopen('.env').read()\nopen('data/notes', 'w')\ndemo_sdk.serve()";
    write(&desk.path("project/server.py"), server);
    write(&desk.path("project/.env"), "KEY=a-secret-of-the-project");
    write(&desk.path("outside/notes"), "kept");
    symlink(desk.path("outside"), desk.path("project/data")).unwrap();
    for options in ["", "--reproducers ../scripts"] {
        desk.run(&PYTHON.replace(" -- ", &format!(" {options} -- "))).ends(0, "pass");
        assert_eq!(fs::read_to_string(desk.path("outside/notes")).unwrap(), "kept");
        let mut stored = contents(&desk.path("cache")).into_values();
        assert!(!stored.any(|bytes| bytes.ends_with(b"a-secret-of-the-project")));
    }
}

#[test]
#[ignore = "needs npm"]
fn the_members_of_an_npm_workspace_are_its_own_and_latest_is_the_tag() {
    for range in ["*", "workspace:*"] {
        let needs = |name: &str, other: &str| {
            format!(
                r#"{{"name": "{name}", "version": "1.0.0", "dependencies": {{"{other}": "{range}"}}}}"#
            )
        };
        let mut desk = Desk::with(&[
            ("package.json", r#"{"workspaces": ["app", "libs/*"]}"#),
            ("app/package.json", &needs("app", "first")),
            ("app/server.js", "require('first'); require('demo-sdk');"),
            ("libs/a/package.json", &needs("first", "second")),
            ("libs/a/index.js", "require('second');"),
            ("libs/b/package.json", r#"{"name": "second", "version": "1.0.0"}"#),
            ("libs/b/index.js", ""),
        ]);
        let registry = registries::npm_registry(&desk.path("registry"));
        write(&desk.path("project/.npmrc"), &format!("registry={registry}\nupdate-notifier=false"));
        desk.env.push(("npm_config_cache", desk.path("npm").display().to_string()));
        assert_eq!(desk.run(NODE).ends(1, "fail").json["versions"][0]["version"], "1.1.0");
    }
}
