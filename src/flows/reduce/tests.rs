//! The reducers by example, and their laws.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::flows::spec::Stage;

type Verdict = Result<Reduced, Failure>;

/// Stands for a branch that fails.
const FAILS: &str = "";

fn stage(settings: &str) -> Stage {
    toml::from_str(&format!("branches = []\n{settings}")).unwrap()
}

/// The verdict before any answer, and after each as they arrive in `order`.
fn verdicts(stage: &Stage, answers: &[&str], order: &[usize]) -> Vec<Option<Verdict>> {
    let stage_ref = StageRef { flow: "f", index: 0, stage };
    let mut tally = Tally::new(answers.len());
    let mut verdicts = vec![tally.verdict(stage_ref, &Value::Null)];
    for &branch in order {
        let share = Value::parse(answers[branch]).and_then(|value| stage.reduce.share(Some(&value), false).ok());
        tally.record(branch, share);
        verdicts.push(tally.verdict(stage_ref, &Value::Null));
    }
    verdicts
}

fn in_order(stage: &Stage, answers: &[&str]) -> Verdict {
    verdicts(stage, answers, &Vec::from_iter(0..answers.len())).pop().flatten().expect("every branch has ended")
}

fn reduced(settings: &str, answers: &[&str]) -> Result<String, Reason> {
    in_order(&stage(settings), answers).map(|reduced| reduced.value.to_string()).map_err(|failure| failure.reason)
}

#[test]
fn each_reducer_gives_its_value() {
    let big = "123456789012345678901234567890123456789012345678901";
    let cases: &[(&str, &[&str], &str)] = &[
        ("kind = 'collect'", &["1.50", big, r#""[1]""#], &format!(r#"[1.50,{big},"[1]"]"#)),
        ("kind = 'collect', path = '$.a'", &[r#"{"a":1}"#, r#""```json\n{\"a\":2}\n```""#], "[1,2]"),
        ("kind = 'collect'", &[], "[]"),
        ("kind = 'concat'", &["[1,[2]]", "[]", r#""[3]""#], "[1,[2],3]"),
        ("kind = 'concat'", &[], "[]"),
        ("kind = 'merge'", &[r#"{"a":1,"n":{"x":1}}"#, r#"{"a":1.0,"n":{"y":2}}"#], r#"{"a":1,"n":{"x":1,"y":2}}"#),
        ("kind = 'merge'", &[], "{}"),
        ("kind = 'majority'", &[r#"" Approve\n""#, r#""deny""#, r#""APPROVE""#], r#""Approve""#),
        ("kind = 'majority'", &[r#"{"a":1,"b":[20]}"#, FAILS, r#"{"b":[2e1],"a":1.0}"#], r#"{"a":1,"b":[20]}"#),
        ("kind = 'majority'", &[r#""True""#, r#""false""#, r#""true""#], r#""True""#),
        ("kind = 'quorum', count = 2", &["1", "2", "3", "2.0", FAILS], "2"),
        ("kind = 'first'", &[FAILS, "2", "3"], "2"),
        (
            "kind = 'min', path = '$.p'",
            &[r#"{"p":"10"}"#, r#"{"p":9.50,"id":1}"#, r#"{"p":9.5}"#],
            r#"{"p":9.50,"id":1}"#,
        ),
        ("kind = 'max'", &["9007199254740992", "9007199254740993", "9007199254740993.0"], "9007199254740993"),
        ("kind = 'sum'", &["0.10", r#""0.20""#], "0.30"),
        ("kind = 'sum'", &[big, "1e1"], "123456789012345678901234567890123456789012345678911"),
        ("kind = 'sum', path = '$[*].p'", &[r#"[{"p":1},{"p":2}]"#, r#"[{"p":-4}]"#], "-1"),
        ("kind = 'mean'", &["0.1", "0.2"], "0.15"),
        ("kind = 'mean'", &["1", "1", "0"], "0.6666666666666667"),
        ("kind = 'median'", &["300", "1", "20"], "20"),
        ("kind = 'median'", &["4", "1", "2", "100"], "3"),
        (
            "kind = 'expr', expr = 'results | selectattr(\"ok\") | list'",
            &[r#"{"ok":false}"#, r#"{"ok":1.10}"#],
            r#"[{"ok":1.10}]"#,
        ),
    ];
    for (reduce, answers, value) in cases {
        assert_eq!(reduced(&format!("reduce = {{ {reduce} }}"), answers).as_deref(), Ok(*value), "{reduce}");
    }
}

#[test]
fn what_has_no_right_answer_fails() {
    let cases: &[(&str, &[&str], Reason)] = &[
        ("reduce.kind = 'majority'", &["1", "2"], Reason::NoAgreement),
        ("reduce.kind = 'majority'", &["1", "1", FAILS, FAILS, FAILS], Reason::NoAgreement),
        ("reduce.kind = 'majority'", &["9007199254740992", "9007199254740993"], Reason::NoAgreement),
        ("reduce = { kind = 'quorum', count = 2 }", &["1", "1", "1", "2", "2"], Reason::NoAgreement),
        ("reduce.kind = 'merge'", &[r#"{"a":{"b":1}}"#, r#"{"a":{"b":2}}"#], Reason::NoAgreement),
        ("reduce.kind = 'merge'", &[r#"{"a":{}}"#, r#"{"a":1}"#], Reason::NoAgreement),
        ("reduce.kind = 'sum'", &["1", r#""n/a""#], Reason::BranchesFailed),
        ("reduce.kind = 'min'", &[], Reason::BranchesFailed),
        ("min_success = 2", &["1", FAILS, FAILS], Reason::BranchesFailed),
        ("reduce = { kind = 'expr', expr = 'results[0].x' }", &["{}"], Reason::FlowError),
    ];
    for (settings, answers, reason) in cases {
        assert_eq!(reduced(settings, answers), Err(*reason), "{settings}");
    }
}

#[test]
fn votes_agree_however_they_are_spelled_at_any_level() {
    let agree = |a: &str, b: &str| {
        let bare = reduced("reduce.kind = 'majority'", &[a, b]).is_ok();
        let [a, b] = [a, b].map(|vote| format!(r#"{{"v":[{{"w":{vote}}}]}}"#));
        for reduce in ["kind = 'majority'", "kind = 'quorum', count = 2, path = '$.v[0].w'"] {
            assert_eq!(reduced(&format!("reduce = {{ {reduce} }}"), &[&a, &b]).is_ok(), bare, "{a} and {b}");
        }
        bare
    };
    for (a, b) in [
        ("42", r#""42""#),
        ("42.0", r#"" 42.""#),
        (r#""96.1""#, r#""96.10""#),
        (r#""Yes.""#, r#""yes""#),
        (r#""**Yes!**""#, r#""'YES'.""#),
        (r#""not\n guilty""#, r#""Not guilty""#),
        ("true", r#""True.""#),
    ] {
        assert!(agree(a, b), "{a} and {b}");
    }
    for (a, b) in [
        ("5", r#""-5""#),
        ("5", r#"".5""#),
        ("7", r#""007""#),
        ("1", "true"),
        (r#""yes""#, r#""yes?""#),
        (r#""C""#, r#""C++""#),
        (r#""9007199254740993""#, "9007199254740992"),
    ] {
        assert!(!agree(a, b), "{a} and {b}");
    }
    assert_eq!(reduced("reduce.kind = 'merge'", &[r#"{"a":42}"#, r#"{"a":"42"}"#]).unwrap(), r#"{"a":42}"#);
    assert_eq!(reduced("reduce.kind = 'merge'", &[r#"{"id":"aB"}"#, r#"{"id":"Ab"}"#]), Err(Reason::NoAgreement));
}

#[test]
fn the_words_around_json_count_in_a_vote_without_a_path() {
    for json in [r#"{"order": 42}"#, "```json\n{\"order\": 42}\n```"] {
        let [approve, deny] = ["Approve", "Deny"].map(|word| Value::from(&*format!("{word} {json}.")).to_string());
        let votes = [approve.as_str(), &deny, &deny];
        assert_eq!(reduced("reduce.kind = 'majority'", &votes), Ok(deny.clone()));
        assert_eq!(reduced("reduce = { kind = 'quorum', count = 3 }", &votes), Err(Reason::NoAgreement));
        assert_eq!(reduced("reduce = { kind = 'quorum', count = 3, path = '$.order' }", &votes).unwrap(), "42");
        assert!(reduced("reduce.kind = 'majority'", &[r#"{"order":42}"#, &Value::from(json).to_string()]).is_ok());
    }
}

#[test]
fn a_merge_equates_a_string_only_with_a_real_number() {
    for frame in [r#"{"v":@}"#, r#"{"v":[{"w":@}]}"#] {
        let merges = |values: &[&str]| {
            let answers = Vec::from_iter(values.iter().map(|value| frame.replace('@', value)));
            reduced("reduce.kind = 'merge'", &Vec::from_iter(answers.iter().map(String::as_str))).is_ok()
        };
        assert!(merges(&[r#""1.10""#, "1.1", r#""1.10""#, "1.100"]));
        assert!(!merges(&[r#""1.10""#, r#""1.1""#]));
        assert!(!merges(&["1.1", r#""1.10""#, r#""1.1""#]));
        assert!(!merges(&["[1]", "[1,2]"]) && !merges(&["[{}]", r#"[{"a":1}]"#]));
    }
}

#[test]
fn an_empty_answer_never_wins_or_beats_a_real_one() {
    for empty in ["null", r#""""#, r#"" \n""#, r#""...""#, r#""null""#, "{}"] {
        assert_eq!(reduced("reduce.kind = 'majority'", &[empty, empty, "7"]), Err(Reason::NoAgreement), "{empty}");
        assert_eq!(reduced("reduce.kind = 'first'", &[FAILS, empty, "null"]).as_deref(), Ok(empty));
        for reduce in ["kind = 'first'", "kind = 'quorum', count = 1", "kind = 'min'", "kind = 'max'", "kind = 'mean'"]
        {
            let settings = format!("min_success = 1\nreduce = {{ {reduce} }}");
            assert_eq!(reduced(&settings, &[empty, empty, "7"]).as_deref(), Ok("7"), "{reduce} of {empty}");
        }
        assert_eq!(reduced("min_success = 1\nreduce.kind = 'merge'", &[empty, r#"{"a":1}"#]).unwrap(), r#"{"a":1}"#);
    }
    let at_path = [r#"{"v":null}"#, r#"{"v":" "}"#, r#"{"v":"yes"}"#];
    assert_eq!(reduced("reduce = { kind = 'first', path = '$.v' }", &at_path).unwrap(), r#""yes""#);
    for real in ["[]", "0", "false"] {
        assert_eq!(reduced("reduce.kind = 'majority'", &[real, real, "7"]).unwrap(), real);
    }
}

#[test]
fn no_item_is_skipped() {
    let whole = r#"{"a":[{"q":1,"p":2},{"q":1,"p":"3"}]}"#;
    for path in ["$.a[*].p", "$.*.*.p", "$.a[0:9].p", "$.a[?@.q == 1].p", "$..a[*].p", "$.a[*]..p", "$.a[0, 1] .p"] {
        let settings = |kind| format!("reduce = {{ kind = '{kind}', path = '{path}' }}");
        assert_eq!(reduced(&settings("sum"), &[whole]).as_deref(), Ok("5"), "{path}");
        for flaw in [r#""P":3"#, r#""p":null"#, r#""p":"""#, r#""p":".-5""#, r#""p":"1,000""#, r#""p":"1e+-2""#] {
            for kind in ["sum", "mean", "median", "min", "max"] {
                let flawed = whole.replace(r#""p":"3""#, flaw);
                assert_eq!(
                    reduced(&settings(kind), &[&flawed]),
                    Err(Reason::BranchesFailed),
                    "{kind} of {path}: {flaw}"
                );
            }
        }
    }
    let sum = |path: &str, answer| reduced(&format!("reduce = {{ kind = 'sum', path = \"{path}\" }}"), &[answer]);
    assert_eq!(sum("$[?@.p].p", r#"[{"p":1},{}]"#).unwrap(), "1");
    assert_eq!(sum("$..p", r#"[{"p":1},{}]"#).unwrap(), "1");
    assert_eq!(sum("$[*]['p','t,]']", r#"[{"p":1,"t,]":2},{"p":3,"t,]":4}]"#).unwrap(), "10");
    assert!(sum("$[*]['p','t']", r#"[{"p":1,"t":1},{"q":1}]"#).is_err());
    assert!(sum("$[*]['p','t']", r#"[{"p":1,"t":1},{"p":1}]"#).is_err());
    assert_eq!(sum("$[*].a[0:2]", r#"[{"a":[1]},{"a":[]}]"#).unwrap(), "1");
    assert!(sum("$[*].a[0:2]", r#"[{"a":[1]},{"a":2}]"#).is_err());
    assert_eq!(sum("$[*].a[*]", r#"[{"a":[1]},{"a":[]}]"#).unwrap(), "1");
    assert!(sum("$[*].a[*]", r#"[{"a":[1]},{"a":null}]"#).is_err());
}

#[test]
fn a_failed_vote_shows_its_tally() {
    let failure =
        in_order(&stage("reduce.kind = 'majority'"), &[r#""no""#, r#""yes""#, FAILS, r#""Yes""#]).unwrap_err();
    let tally = r#"{"tally":[{"value":"yes","votes":2},{"value":"no","votes":1}]}"#;
    assert_eq!(failure.evidence.unwrap().to_string(), tally);
}

#[test]
fn an_unusable_value_fails_its_branch_with_the_reason() {
    let reduce = stage("reduce = { kind = 'min', path = '$..p' }").reduce;
    for (value, reason) in [
        (FAILS, "no value"),
        ("{}", "nothing at `$..p`"),
        (r#"{"p":null}"#, "not a number"),
        (r#"{"p":"1_000"}"#, "not a number"),
        (r#"{"p":"1e999999999"}"#, "not a number"),
        (r#"[{"p":1},{"p":2}]"#, "matches 2 values"),
    ] {
        let error = reduce.share(Value::parse(value).as_ref(), false).err().unwrap();
        assert!(error.contains(reason), "{value}: {error}");
    }
}

/// A stage, answers that often agree, and the order in which they arrive.
fn rounds() -> impl Strategy<Value = (Stage, Vec<&'static str>, Vec<usize>)> {
    const NUMBERS: &[&str] = &["1", "1.0", "2", "-0.5", r#""2""#, r#""a""#, r#"" A""#, FAILS];
    const SHAPES: &[&str] = &["[1]", "[2,3]", r#"{"a":1}"#, r#"{"a":1.0,"b":2}"#, r#"{"b":3}"#, FAILS];
    let kinds = ["collect", "concat", "merge", "majority", "min", "max", "sum", "mean", "median"];
    let mut reducers = Vec::from(kinds.map(|kind| format!("kind = '{kind}'")));
    reducers.extend((1..4).map(|count| format!("kind = 'quorum', count = {count}")));
    reducers.push("kind = 'expr', expr = 'results | reverse | list'".to_owned());
    let answers =
        select(vec![NUMBERS, &NUMBERS[..3], SHAPES]).prop_flat_map(|pool| prop::collection::vec(select(pool), 0..8));
    (select(reducers), prop::option::of(0..5_usize), answers).prop_flat_map(|(reduce, min_success, answers)| {
        let order = Just(Vec::from_iter(0..answers.len())).prop_shuffle();
        (Just(Stage { min_success, ..stage(&format!("reduce = {{ {reduce} }}")) }), Just(answers), order)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arrival_order_does_not_matter((stage, answers, order) in rounds()) {
        prop_assert_eq!(verdicts(&stage, &answers, &order).pop().flatten(), Some(in_order(&stage, &answers)));
    }

    #[test]
    fn an_early_decision_equals_the_full_one((stage, answers, order) in rounds()) {
        // A vote may be spelled as any of the branches that agree spelled it.
        let meaning = |verdict: Verdict| verdict.map(|won| (ballot(&won.value.parsed()), won.winner)).map_err(|failure| failure.reason);
        let full = meaning(in_order(&stage, &answers));
        for early in verdicts(&stage, &answers, &order).into_iter().flatten() {
            prop_assert_eq!(&meaning(early), &full);
        }
    }

    #[test]
    fn a_majority_is_decided_by_the_vote_that_settles_it(votes in prop::collection::vec(select(&["1", "2", FAILS][..]), 1..10)) {
        let order = Vec::from_iter(0..votes.len());
        for (arrived, verdict) in verdicts(&stage("reduce.kind = 'majority'"), &votes, &order).into_iter().enumerate() {
            let count = |vote| votes[..arrived].iter().filter(|&&cast| cast == vote).count();
            let (lead, pending) = (count("1").max(count("2")), votes.len() - arrived);
            let expected = if lead * 2 > votes.len() { Some(true) } else { ((lead + pending) * 2 <= votes.len()).then_some(false) };
            prop_assert_eq!(verdict.map(|verdict| verdict.is_ok()), expected);
        }
    }

    #[test]
    fn sums_of_money_are_exact(cents in prop::collection::vec(0..u64::MAX, 1..20)) {
        let money = |cents: u128| format!("{}.{:02}", cents / 100, cents % 100);
        let amounts: Vec<_> = cents.iter().map(|&cents| money(cents.into())).collect();
        let total = money(cents.iter().map(|&cents| u128::from(cents)).sum());
        prop_assert_eq!(reduced("reduce.kind = 'sum'", &Vec::from_iter(amounts.iter().map(String::as_str))), Ok(total));
    }
}
