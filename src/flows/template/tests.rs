//! What templates print, compare and refuse.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn render(source: &str, input: &str) -> Result<String, String> {
    let scope = Value::object([("input", Value::parse(input).unwrap())]);
    Template::try_from(source.to_owned())?.render(&scope).map_err(|error| error.to_string())
}

#[test]
fn values_are_never_evaluated() {
    assert_eq!(render("<{{ input }}>", r#""{{ 7 * 7 }} & {% raw %}""#).unwrap(), "<{{ 7 * 7 }} & {% raw %}>");
}

#[test]
fn values_print_as_json_with_every_digit() {
    let json =
        r#"{"z":[true,null,19.90],"id":123456789012345678901234567890123456789012345,"pi":3.14159265358979323846}"#;
    assert_eq!(render("{{ input }}", json).unwrap(), json);
    assert_eq!(render("{{ input | tojson }}", json).unwrap(), json);
    assert_eq!(
        render("{{ input.id }} {{ [input.pi, input.z[0]] }} {{ input.z[2] > 19 }}", json).unwrap(),
        "123456789012345678901234567890123456789012345 [3.14159265358979323846,true] true"
    );
    assert_eq!(render("{{ (input | fromjson).a }}", r#""```json\n{\"a\": 2}\n```""#).unwrap(), "2");
}

#[test]
fn an_undefined_name_is_an_error() {
    assert_eq!(render("{{ input.missing }}", "{}").unwrap_err(), "undefined value on line 1");
    let scope = Value::object([("input", Value::parse("{}").unwrap())]);
    for condition in ["input.missing", "input.missing == 1"] {
        assert!(Expression::try_from(condition.to_owned()).unwrap().holds(&scope).is_err(), "{condition}");
    }
}

#[test]
fn work_and_output_are_bounded() {
    let spin = "{% for a in range(input) %}{% for b in range(input) %}{% endfor %}{% endfor %}";
    assert!(render(spin, "9999").unwrap_err().contains("fuel"));
    let long = format!("\"{}\"", "x".repeat(1 << 20));
    assert!(render("{% for a in range(99) %}{{ input }}{% endfor %}", &long).is_err());
}

fn evaluate(source: &str, input: &str) -> Result<String, String> {
    let scope = Value::object([("input", Value::parse(input).unwrap())]);
    let value = Expression::try_from(source.to_owned())?.value(&scope);
    value.map(|value| value.to_string()).map_err(|error| error.to_string())
}

#[test]
fn decimal_strings_are_ordered_as_numbers_exactly() {
    for (low, high) in [
        (r#""96.10""#, "1000"),
        ("96.1", r#""1000""#),
        (r#""96.10""#, r#""1000.00""#),
        (r#""-1e3""#, r#"" -2 ""#),
        ("9007199254740992.0", r#""9007199254740993""#),
        ("0.1", "0.10000000000000000001"),
        ("99999999999999999999999999999999999999999", "100000000000000000000000000000000000000000"),
        (r#""2026-12-31""#, r#""2027-01-01""#),
        (r#"["9",2]"#, "[10]"),
        (r#""2027""#, r#""2027-01-05""#),
        (r#""2027-01-05""#, r#""2028""#),
        (r#""10115""#, r#""A""#),
        (r#"["9","10115"]"#, r#"["10","A"]"#),
        ("false", "true"),
    ] {
        let input = format!(r#"{{"a":{low},"b":{high}}}"#);
        for condition in [
            "input.a < input.b and input.a <= input.b and input.b > input.a and input.b >= input.a",
            "not input.a > input.b and not input.a >= input.b and not input.a < input.a",
            "input.a <= input.a < input.b != none",
            "input.a is lt(input.b) and input.b is greaterthan input.a and input.a is not ge(input.b)",
            "[input.b, input.a] | select('<', input.b) | list == [input.a]",
            "[input] | selectattr('a', 'le', input.b) | length == 1",
            "[input.b, input.a] | sort == [input.a, input.b]",
            "[input.b, input.a] | min == input.a and [input.a, input.b] | max == input.b",
        ] {
            assert_eq!(evaluate(condition, &input).as_deref(), Ok("true"), "{condition} on {input}");
        }
    }
    let literals = "input < 0.10000000000000000001 and input >= 0.1 and '5' < 10";
    assert_eq!(evaluate(literals, r#""0.10""#).as_deref(), Ok("true"));
}

#[test]
fn strings_are_sorted_as_text_unless_all_are_decimal() {
    assert_eq!(evaluate("input | sort", r#"["pear","42","apple"]"#).unwrap(), r#"["42","apple","pear"]"#);
    assert_eq!(evaluate("input | max", r#"["pear","42","apple"]"#).unwrap(), r#""pear""#);
    for input in [r#"["9","10","1a"]"#, r#"["1a","9","10"]"#, r#"["10","1a","9"]"#] {
        assert_eq!(evaluate("input | sort", input).unwrap(), r#"["10","1a","9"]"#);
    }
    assert_eq!(evaluate("input >= '2027'", r#""2027-01-05""#).unwrap(), "true");
    assert!(evaluate("input >= 2027", r#""2027-01-05""#).is_err());
}

#[test]
fn null_and_unlike_types_have_no_order() {
    for (input, cause) in [
        ("null", "cannot compare null"),
        (r#""on request""#, "text"),
        (r#""""#, "text"),
        (r#"".-5""#, "text"),
        ("true", "a boolean"),
        ("[1]", "a list"),
        ("{}", "an object"),
    ] {
        for source in [
            "input <= 1000",
            "1000.5 > input",
            "0 < 1 < input < 9",
            "input is gt(1)",
            "[input] | select('lt', 5) | list",
            "[1, input, 2] | min",
            "[{'p': input}, {'p': 2}] | sort(attribute='p')",
        ] {
            let error = evaluate(source, input).unwrap_err();
            assert!(error.starts_with("cannot compare") && error.contains(cause), "{source} on {input}: {error}");
        }
        assert!(render("{% for n in [1] if n < input %}{% endfor %}", input).unwrap_err().contains(cause));
    }
    assert_eq!(evaluate("input is not none and input < 5", "null").as_deref(), Ok("false"));
    assert_eq!(evaluate("input | float <= 1000", "null").unwrap_err(), "null is not a number");
    assert_eq!(evaluate("[input | int(7), input | float(default=2.5), '3' | int]", "null").unwrap(), "[7,2.5,3]");
}

#[test]
fn equality_converts_nothing() {
    let source = "[input == 42, input != 42, input == none, input in [42], 1 < 2 == input]";
    assert_eq!(evaluate(source, r#""42""#).unwrap(), "[false,true,false,false,false]");
}

#[test]
fn the_sum_filter_is_exact_and_skips_nothing() {
    assert_eq!(evaluate("input | sum(attribute='p')", r#"[{"p":0.1},{"p":"0.20"}]"#).unwrap(), "0.3");
    assert_eq!(evaluate("input | sum(start=[])", "[[1],[2]]").unwrap(), "[1,2]");
    assert_eq!(evaluate("input | sum / 2 > 500", "[1000.1,0.8333333333333334]").unwrap(), "true");
    for input in [r#"[{"p":1},{"P":2}]"#, r#"[{"p":null}]"#, r#"[{"p":"n/a"}]"#, "null"] {
        assert!(evaluate("input | sum(attribute='p')", input).is_err(), "{input}");
        assert!(evaluate("input | map(attribute='p') | sum", &format!("[{input}]")).is_err(), "{input}");
    }
}

#[test]
fn sorting_keeps_its_options() {
    let input = r#"[{"n":"b","p":"10"},{"n":"C","p":9},{"n":"a","p":10}]"#;
    for (filter, names) in [
        ("sort(attribute='n')", "abC"),
        ("sort(attribute='n', case_sensitive=true)", "Cab"),
        ("sort(attribute='p', reverse=true)", "baC"),
        ("sort(attribute='p, n')", "Cab"),
    ] {
        assert_eq!(render(&format!("{{{{ input | {filter} | map(attribute='n') | join }}}}"), input).unwrap(), names);
    }
    assert_eq!(render("{{ (input | max(attribute='p')).n }}", input).unwrap(), "b");
}

#[test]
fn an_error_quotes_its_line_and_no_payload() {
    let template = Template::try_from("{{ 1 <\n 2 }}\n  {{ input > 1 }}\nend".to_owned()).unwrap();
    let error = template.render(&Value::object([("input", "secret".into())])).unwrap_err();
    assert_eq!(error.to_string(), "cannot compare text with a number on line 3");
    assert_eq!(error.source, "{{ input > 1 }}");
}

#[test]
fn unknown_filters_and_tests_are_found_wherever_they_are_named() {
    let check = |source: &str| Template::try_from(source.to_owned()).unwrap().check_callables();
    for source in [
        "{% if false %}{{ input | lower | nope }}{% endif %}",
        "{% filter nope %}a{% endfilter %}",
        "{{ input is nope }}",
        "{{ input | map('nope') }}",
        "{{ input | reject('nope', 1) }}",
        "{{ input | selectattr('a', 'nope') }}",
    ] {
        assert!(check(source).unwrap_err().contains("`nope`"), "{source}");
    }
    let fine = "a | b is c {{ 'x | y' }} {{ input.is }} {{ input is not none }} \
                {{ input | fromjson | selectattr('a') | select('>', 1) | map(attribute='z') }}";
    assert_eq!(check(fine), Ok(()));
}

fn integers() -> impl Strategy<Value = String> {
    let leaves = ["0", "2", "-1", "input.n", "input.if", "input.list[1]", "input.list | length", "'a<b' | length"];
    select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            (inner.clone(), select(vec!["+", " - ", " * "]), inner.clone()).prop_map(|(a, op, b)| a + op + &b),
            (inner.clone(), conditions(inner.clone())).prop_map(|(a, c)| format!("({a} if {c} else 3)")),
            conditions(inner).prop_map(|c| format!("{{'k': {c}, 'l': 1}}.k | int")),
        ]
    })
}

fn conditions(integers: impl Strategy<Value = String> + Clone) -> impl Strategy<Value = String> {
    let link = (select(vec!["<", " <= ", ">", "\n>= ", " == ", "!="]), integers.clone())
        .prop_map(|(op, b)| format!("{op}{b}"));
    let chain = (select(vec!["", "not "]), integers, prop::collection::vec(link, 1..3));
    let ends =
        ["", " in [1, 2]", " not in [2]", " and input.n is not in [1]", " or 1 > input.n", " and (input is defined)"];
    (chain, select(ends.to_vec())).prop_map(|((not, first, links), end)| format!("{not}{first}{}{end}", links.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rewriting_changes_nothing_for_integers(
        condition in conditions(integers().boxed()),
        frame in select(vec![
            "é < {{@}} >\n",
            "a  {{- @ -}}  b {# 1 < 2 #} {% raw %}{{ 1 < 2 }}{% endraw %}",
            "{%- if @ -%} a {% elif @ %} b {% else %} c {% endif %}",
            "{% set x = @ %}{% with y = @, z = 1 %}{{ [x, y, dict(k=@)] }}{% endwith %}",
            "{% for n in input.list if @ recursive %}{{ n > 1 }}{% endfor %}",
            "{% macro m(a=@) %}{{ a }}{% endmacro %}{{ m() }}",
        ]),
    ) {
        let (source, input) = (frame.replace('@', &condition), r#"{"n":1,"if":2,"list":[1,2]}"#);
        let scope = Value::object([("input", Value::parse(input).unwrap())]);
        let stock = JINJA.render_str(&source, import(&scope)).unwrap();
        prop_assert_eq!(render(&source, input), Ok(stock));
    }
}
