//! The config file as an operator meets it: `init`, `check`, and the reference page.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use a2a_gateway::internals::config::{self, Auth, Config, StoreUrl};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

const REFERENCE: &str = include_str!("../../docs/configuration.md");

/// Runs the binary in `dir` with only `env` set, and gives its exit code, output and errors.
fn run(dir: &Path, args: &[&str], env: &[(&str, &str)]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_a2a-gateway"));
    let output = command.current_dir(dir).args(args).env_clear().envs(env.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn dir_with(config: impl AsRef<[u8]>) -> TempDir {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("gateway.toml"), config).unwrap();
    dir
}

fn load(dir: &TempDir) -> Result<Config, String> {
    Config::load(&dir.path().join("gateway.toml")).map_err(|error| error.to_string())
}

fn example() -> &'static str {
    REFERENCE.split("```toml\n").nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn init_writes_a_private_valid_config_with_fresh_keys_and_never_overwrites() {
    let [first, second] = [(); 2].map(|()| {
        let dir = tempdir().unwrap();
        assert_eq!(run(dir.path(), &["init"], &[]).0, 0);
        dir
    });
    let (code, out, errors) = run(first.path(), &["check"], &[]);
    assert_eq!((code, errors.as_str()), (0, ""), "{out}");
    let (one, other) = (load(&first).unwrap(), load(&second).unwrap());
    assert_ne!(one.admin.token, other.admin.token);
    assert_ne!(one.callers[0].api_keys, other.callers[0].api_keys);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&one.files[0].metadata().unwrap()) & 0o777, 0o600);

    let (code, _, errors) = run(first.path(), &["init"], &[]);
    assert!(code == 1 && errors.contains("gateway.toml"), "{errors}");
    assert_eq!(load(&first).unwrap().admin.token, one.admin.token);
}

#[test]
fn each_mistake_is_reported_with_its_line_and_cause() {
    const AGENT: &str = "[agents.a]\nurl = 'http://127.0.0.1:1'\n";
    const CALLER: &str = "[callers.c]\napi_key = 'k'\n";
    let cases = [
        ("", "[server\n", 1, "not valid TOML"),
        ("", "[sever]\n", 1, "unknown key `sever`"),
        ("", "[server]\nlisten = 8080", 2, "server.listen: expected an IP address and port"),
        ("", "[server]\ndefault_agent = 'nobody'", 2, "no agent or flow has that name"),
        ("", "[server]\ntls = { cert = 'no.pem', key = 'no.pem' }", 2, "server.tls.cert: cannot read"),
        ("", "[server]\ntls = { cert = 'gateway.toml', key = 'gateway.toml' }", 2, "holds no PEM certificate"),
        ("", "[admin]\nlisten = '127.0.0.1:8080'", 2, "must differ from server.listen"),
        ("", "[admin]\ntoken = ''", 2, "admin.token: expected a secret"),
        ("", "[admin]\ntoken = '${A2A_GATEWAY_UNSET}'", 2, "variable A2A_GATEWAY_UNSET is not set"),
        ("", "[admin]\ntoken = '${TOKEN:-x}'", 2, "expected ${NAME} or ${file:PATH}"),
        ("", "[admin]\ntoken = '${file:absent}'", 2, "cannot read"),
        ("", "[store]\nurl = 'mysql://db'", 2, "store.url: expected \"sqlite://FILE\""),
        ("", "[egress]\nallow = [\n'10.0.0.0/8',\n'10.0.0.0/33',\n]", 4, "expected an IP address, or a range"),
        ("", "[limits]\nbody = 'lots'", 2, "limits.body: expected a size"),
        ("", "[limits]\njson_depth = 5000", 2, "must be from 8 to 100"),
        ("", "[telemetry]\nlevel = 'verbose'", 2, "telemetry.level: expected error, warn"),
        ("", "\n[callers.c]\nagents = ['*']", 2, "callers.c: needs `api_key`"),
        ("", "[callers.'a:b']\nanonymous = true", 1, "a name is"),
        ("", "[agents.gateway]\nurl = 'http://127.0.0.1:1'", 1, "belongs to the built-in agent"),
        ("", "[agents.a]\ninternal = true", 1, "needs either `url` or `card`"),
        ("", "[agents.a]\nurl = 'billing.example'", 2, "expected an http:// or https:// URL"),
        ("", "[agents.a]\ncard = 'gateway.toml'", 2, "not an Agent Card"),
        (CALLER, "rat = '100'", 3, "callers.c: unknown key `rat`"),
        (CALLER, "from = ['::1', 'x']", 3, "callers.c.from.1: expected an IP"),
        (AGENT, "breaker.failures = 'x'", 3, "agents.a.breaker.failures: invalid type"),
        (AGENT, "[[flows.f.stages]]\nname = 'x'", 3, "flows.f.stages.0: "),
        (CALLER, "rate = '100'", 3, "expected a rate"),
        (CALLER, "rate = '0/s'", 3, "expected a rate"),
        (CALLER, "anonymous = true", 3, "an anonymous caller cannot"),
        (CALLER, "mtls = { name = 'c.example' }", 3, "needs server.tls.client_ca"),
        (CALLER, "jwt = { issuer = 'i' }", 3, "missing key `audience`"),
        (CALLER, "jwt = { issuer = 'i', audience = 'a' }", 3, "must be a URL"),
        (CALLER, "[callers.b]\napi_key = ['other', 'k']", 4, "the same as that of `c`"),
        (CALLER, "[callers.b]\napi_key = 'sha256:abc'", 4, "64 hex digits"),
        (AGENT, "deadline = 30", 3, "agents.a.deadline: expected a duration"),
        (AGENT, "deadline = '99999999y'", 3, "at most 100 years"),
        (AGENT, "refresh = '0s'", 3, "must be more than zero"),
        (AGENT, "mode = 'fast'", 3, "expected one of `auto`, `poll`, `blocking`"),
        (AGENT, "forward_headers = ['Authorization']", 3, "holds a credential"),
        (AGENT, "trusted_keys = 'gateway.toml'", 3, "is not JSON"),
        (AGENT, "view = { keep = ['$.['] }", 3, "agents.a.view.keep"),
        (AGENT, "[agents.a.skills.s]\noutput_schema = 'absent.json'", 3, "cannot read"),
        (AGENT, "[[flows.a.stages]]\nbranches = [{ agent = 'a' }]", 3, "an agent has the same name"),
        (AGENT, "[[flows.f.stages]]\nbranches = [\n{ agent = 'a' },\n{ agent = 'typo' },\n]", 6, "typo"),
        (AGENT, "[[flows.f.stages]]\nbranches = [{ agent = 'a', text = '{{ oops' }]", 4, "text"),
    ];
    for (start, rest, line, cause) in cases {
        let error = load(&dir_with(format!("{start}{rest}"))).expect_err(rest);
        let place = format!("gateway.toml:{line}: ");
        assert!(error.lines().any(|text| text.contains(&place) && text.contains(cause)), "{rest}\n{error}");
    }
}

#[test]
fn check_lists_every_problem_in_file_order_and_exits_1() {
    let dir = dir_with("[agents.z]\n[agents.a]\n");
    let (code, out, errors) = run(dir.path(), &["check"], &[]);
    assert_eq!((code, out.as_str()), (1, ""));
    let places: Vec<_> = errors.lines().map(|line| line.split(": needs").next().unwrap()).collect();
    assert_eq!(places, ["gateway.toml:1: agents.z", "gateway.toml:2: agents.a"]);

    let (code, _, errors) = run(dir.path(), &["check", "--config", "absent.toml"], &[]);
    assert!(code == 1 && errors.starts_with("absent.toml: cannot be read"), "{errors}");
}

#[test]
fn check_warns_of_likely_mistakes_and_passes() {
    let dir = dir_with(
        "[callers.c]\napi_key = 'k'\nagents = ['biling']\n\
         [callers.all]\njwt = { issuer = 'https://id.example', audience = 'a' }\n\
         [callers.few]\njwt = { issuer = 'https://id.example', audience = 'a', scopes = 'pay' }\n\
         [agents.billing]\nurl = 'http://billing.example'\nauth = { bearer = 't' }",
    );
    let (code, _, errors) = run(dir.path(), &["check"], &[]);
    assert_eq!(code, 0);
    for warning in ["`biling` matches no agent", "travels over plain HTTP", "admin.token: not set", "all fit `all`"] {
        assert!(errors.contains(warning), "{errors}");
    }
}

#[test]
fn no_error_quotes_a_secret() {
    const AGENT: &str = "[agents.a]\nurl = 'http://127.0.0.1:1'\n";
    for config in [
        format!("{AGENT}auth = 'hunter2'"),
        format!("{AGENT}auth = '${{SECRET}}'"),
        format!("{AGENT}auth = {{ oauth2 = 'hunter2' }}"),
        format!("{AGENT}auth = {{ api_key = ['hunter2'] }}"),
        format!("{AGENT}mode = '${{SECRET}}'"),
        format!("{AGENT}concurrency = '${{SECRET}}'"),
        format!("{AGENT}tls = {{ cert = 'c', key = \"-----BEGIN\\nhunter2\" }}"),
        "[agents.a]\nurl = 'https://me:hunter2@a.example'".into(),
        "[store]\nurl = 'postgres://me:hunter2@db:port/x'".into(),
        "[egress]\nproxy = 'socks5://me:hunter2@proxy'".into(),
        "[admin]\ntoken = \"hunter2".into(),
        "[admin]\ntoken = hunter2".into(),
        "[callers]\nacme = 'hunter2'".into(),
    ] {
        let (code, _, errors) = run(dir_with(&config).path(), &["check"], &[("SECRET", "hunter2")]);
        assert!(code == 1 && !errors.contains("hunter2"), "{config}\n{errors}");
    }
}

#[test]
fn debug_output_has_no_secret() {
    let config = load(&dir_with(
        "admin = { token = 'hunter2', read_token = 'hunter2-read' }
         store.url = 'postgres://me:hunter2@db/x'
         egress.proxy = 'http://me:hunter2@proxy:3128'
         callers.c.api_key = 'hunter2'
         agents.a = { url = 'https://a.example', auth.bearer = 'hunter2' }
         agents.b = { url = 'https://a.example', auth.api_key = { header = 'X-Key', value = 'hunter2' } }
         agents.c.url = 'https://a.example'
         agents.c.auth.oauth2 = { token_url = 'https://a.example', client_id = 'i', client_secret = 'hunter2' }",
    ));
    assert!(!format!("{:?}", config.unwrap()).contains("hunter2"));
}

#[test]
fn secrets_and_paths_are_found_beside_the_config() {
    let dir = dir_with("[agents.a]\nurl = 'http://127.0.0.1:1'\nauth = { bearer = 'v1.${file:token}' }");
    fs::write(dir.path().join("token"), "\u{feff}a\"b${HOME}\r\n").unwrap();
    let config = load(&dir).unwrap();
    assert_eq!(config.agents["a"].auth, Some(Auth::Bearer("v1.a\"b${HOME}".into())));
    assert_eq!(config.files, ["gateway.toml", "token"].map(|name| dir.path().join(name)));
    assert_eq!(config.store.url, StoreUrl::Sqlite(dir.path().join("gateway.db")));
    assert_eq!(config.server.signing_key, dir.path().join("gateway-key.pem"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "[agents.z]\nurl = 'http://127.0.0.1:1'\ndeadline = '90s'\n[agents.a]\nurl = 'http://127.0.0.1:2'\n";
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let config = load(&dir_with(windows(text))).unwrap();
    assert_eq!(config.names().collect::<Vec<_>>(), ["z", "a"]);
    assert_eq!(config.agents["z"].deadline, Duration::from_secs(90));
    assert!(load(&dir_with(windows(&format!("{text}typo = 1")))).unwrap_err().contains("gateway.toml:6: "));

    let utf16: Vec<u8> = windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(&dir_with(utf16)).unwrap_err().contains("UTF-8"));
}

#[test]
fn check_without_secrets_still_finds_other_mistakes() {
    let config = "server = { listen = '0.0.0.0:${PORT}', tls = { cert = 'tls.crt', key = 'tls.key' } }
        admin = { listen = '${ADMIN}', token = '${file:a}', read_token = '${file:b}' }
        store = { url = '${DATABASE_URL}', retention = '${KEEP}' }
        callers.a = { api_key = '${A}', rate = '${RATE}', from = ['${RANGE}'] }
        callers.b = { api_key = ['${B}'], from = ['${OTHER_RANGE}'] }
        agents.x = { url = 'https://${HOST}/a2a', auth = { api_key = '${X}' }, mode = '${MODE}', view.keep = ['${P}'] }\n";
    let check = |config: &str, flags: &[&str]| run(dir_with(config).path(), &[&["check"], flags].concat(), &[]);
    let (code, _, errors) = check(config, &["--no-secrets"]);
    assert_eq!(code, 0, "{errors}");
    assert_eq!(check(config, &[]).0, 1);
    let (code, _, errors) = check(&format!("{config}agents.y = {{ uri = '${{Y}}' }}"), &["--no-secrets"]);
    assert!(code == 1 && errors.contains("gateway.toml:7: ") && errors.contains("`uri`"), "{errors}");
}

#[test]
fn the_documented_example_passes_check_and_the_schema() {
    let dir = dir_with(example());
    let (code, _, errors) = run(dir.path(), &["check", "--no-secrets"], &[]);
    assert_eq!((code, errors.as_str()), (0, ""));

    let schema = serde_json::from_str(&run(dir.path(), &["check", "--schema"], &[]).1).unwrap();
    let editor = jsonschema::validator_for(&schema).unwrap();
    let mut example: Value = toml::from_str(example()).unwrap();
    editor.validate(&example).unwrap();
    example["agents"]["billing"]["dedline"] = "1h".into();
    assert!(!editor.is_valid(&example));
}

#[test]
fn the_reference_has_every_key_and_its_true_default() {
    let schema = config::schema().to_value();
    let tables = schema["definitions"].as_object().unwrap();
    // Probes have a page of their own.
    for (table, definition) in tables.iter().filter(|(table, _)| *table != "Probe") {
        for key in definition["properties"].as_object().into_iter().flat_map(|keys| keys.keys()) {
            let written =
                [format!("`{key}`"), format!(".{key}`"), format!("`{key}."), format!(" {key},"), format!(" {key} }}")];
            assert!(written.iter().any(|form| REFERENCE.contains(form)), "{table}.{key} is not documented");
        }
    }

    let documented = |heading: &str| -> String {
        let section = REFERENCE.split(&format!("## `{heading}`")).nth(1).unwrap().split("\n#").next().unwrap();
        let rows = section.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("` | `"));
        rows.map(|(key, rest)| format!("{key} = {}\n", rest.split('`').next().unwrap())).collect()
    };
    let (mut plain, mut spelled_out) = (String::new(), String::new());
    let sections = ["[server]", "[admin]", "[store]", "[limits]", "[telemetry]"].map(|heading| (heading, ""));
    let named = [("[callers.NAME]", "api_key = 'k'\n"), ("[agents.NAME]", "url = 'https://a.example'\n")];
    for (heading, required) in sections.into_iter().chain(named) {
        assert_ne!(documented(heading), "");
        plain += &format!("{heading}\n{required}");
        spelled_out += &format!("{heading}\n{required}{}", documented(heading));
    }
    let parsed = |text: &str| format!("{:#?}", Config::parse(text, Path::new("")).unwrap());
    assert_eq!(parsed(&spelled_out), parsed(&plain));
}
