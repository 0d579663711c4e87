//! Views by example, and the law that nothing outside the list survives.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::a2a::{ErrorKind, Role};

fn view(settings: &str) -> View {
    toml::from_str(settings).unwrap()
}

fn data(json: &str) -> Part {
    Content::Data(json.parse().unwrap()).into()
}

fn texts(view: &View, chunks: &[&str]) -> Vec<String> {
    let parts: Vec<_> = chunks.iter().copied().map(Part::text).collect();
    view.parts(&parts, view.text).iter().filter_map(Part::as_text).map(str::to_owned).collect()
}

#[test]
fn data_keeps_its_shape_order_and_digits() {
    let view = view("keep = ['$.items[*].sku', '$.id', '$.fees[?@.due > 1]']");
    let order = r#"{"id":123456789012345678901234567890,"token":"t","items":[{"sku":1.10,"cost":2},{"cost":3}],"fees":[{"due":1},{"due":2.0}]}"#;
    let kept = r#"{"id":123456789012345678901234567890,"items":[{"sku":1.10}],"fees":[{"due":2.0}]}"#;
    let parts = [data(order), data(r#"{"token":"t"}"#), data("[1]"), data(r#""t""#)];
    assert_eq!(view.parts(&parts, false), [data(kept), data("{}"), data("[]"), Part::text(DATA_WITHHELD)]);
}

#[test]
fn text_fails_closed() {
    let strict = view("keep = ['$.id']");
    assert_eq!(texts(&strict, &[r#"{"id":1,"tok"#, r#"en":"t"}"#]), [r#"{"id":1}"#]);
    assert_eq!(texts(&strict, &["```json\n{\"id\":1,\"t\":2}\n```"]), [r#"{"id":1}"#]);
    assert_eq!(texts(&strict, &["{\"id\":1,\"t\":2}\n{\"id\":3}\n"]), ["{\"id\":1}\n{\"id\":3}"]);
    assert_eq!(texts(&strict, &["The token is t. ", r#"{"id":1}"#]), [r#"{"id":1}"#, TEXT_WITHHELD]);
    assert_eq!(texts(&strict, &["4111111111111111"]), [TEXT_WITHHELD]);
    // The middle chunk is JSON on its own, but `$.id` does not mean its `id`.
    assert_eq!(texts(&strict, &[r#"{"card":"#, r#"{"id":"t"}"#, ","]), [TEXT_WITHHELD]);
}

#[test]
fn allowed_text_still_has_its_json_cut() {
    let lenient = view("keep = ['$.id']\ntext = true");
    assert_eq!(texts(&lenient, &["See [1] ", "and {this}."]), ["See [1] ", "and {this}."]);
    assert_eq!(texts(&lenient, &[r#"Done: {"id":1,"#, r#""t":2}. Bye"#]), [r#"Done: {"id":1}. Bye"#]);
    assert_eq!(texts(&lenient, &[r#"Done: {"id":1,"t":"#, "2"]), ["Done: ", TEXT_WITHHELD]);
}

#[test]
fn questions_and_files_pass_only_where_allowed() {
    let file = Part { filename: "a.pdf".into(), ..Content::Url("https://files.example/a".into()).into() };
    let message = Message::new(Role::Agent, vec![Part::text("Which order?"), file.clone()]);
    let shown = |settings, asking| view(settings).message(message.clone(), asking).parts;
    let (no_text, no_file) = (Part::text(TEXT_WITHHELD), Part::text(FILE_WITHHELD));
    assert_eq!(shown("questions = true", true), [Part::text("Which order?"), no_file.clone()]);
    assert_eq!(shown("questions = true", false), [no_text.clone(), no_file]);
    assert_eq!(shown("files = true", true), [no_text, file]);
}

#[test]
fn a_request_keeps_its_skill() {
    let metadata = Some(Json::of(&json!({ "skillId": "refund", "user": "u", "id": 1 })));
    let request = SendRequest { message: Message { metadata, ..Message::default() }, ..SendRequest::default() };
    let sent = view("keep = ['$.id']").request(request).message.metadata;
    assert_eq!(sent.unwrap().get(), r#"{"id":1,"skillId":"refund"}"#);
}

#[test]
fn paths_into_a_result_start_at_its_value_unless_one_names_it() {
    let (quote, price) = (r#"{"price":1.50,"cost":1}"#, r#"{"value":{"price":1.50}}"#);
    let as_text = Value::from(quote).to_string();
    for (settings, value, shown) in [
        ("keep = ['$.price']", quote, price),
        ("keep = ['$.value.price']", quote, price),
        ("keep = ['$.value.price']", &as_text, price),
        (r#"keep = ["$['value'].price", '$.cost']"#, quote, price),
        ("keep = ['$.values', '$.price']", quote, price),
        ("keep = ['$[*].price']", &format!("[{as_text}]"), r#"{"value":[{"price":1.50}]}"#),
        ("keep = ['$.winner']", "7", r#"{"winner":"w"}"#),
        ("keep = ['$.price']", r#""a secret""#, "{}"),
        ("keep = ['$.p']", r#""It is {\"p\":1,\"t\":2}.""#, r#"{"value":{"p":1}}"#),
        ("text = true", r#""Done: {\"t\":1}""#, r#"{"value":"Done: {}"}"#),
    ] {
        let result = Value::parse(&format!(r#"{{"value":{value},"winner":"w"}}"#)).unwrap();
        assert_eq!(view(settings).result(result).to_string(), shown, "{settings} on {value}");
    }
}

#[test]
fn a_path_into_a_sentence_means_the_same_from_the_result_and_from_its_value() {
    let sentence = r#""Here: {\"price\":1,\"cost\":2} ok""#;
    let list = format!("[{sentence}]");
    for (path, text, value, shown) in [
        (".price", false, sentence, r#"{"price":1}"#),
        (".price", true, sentence, r#""Here: {\"price\":1} ok""#),
        (".other", false, sentence, "{}"),
        ("[*].price", false, &list, r#"[{"price":1}]"#),
        ("[*].price", true, &list, r#"[{"price":1}]"#),
        ("", false, sentence, sentence),
        ("[0]", false, &list, &list),
    ] {
        for root in ["$", "$.value"] {
            let result = Value::object([("value", Value::parse(value).unwrap())]);
            let result = view(&format!("keep = ['{root}{path}']\ntext = {text}")).result(result);
            assert_eq!(result.to_string(), format!(r#"{{"value":{shown}}}"#), "{root}{path}");
        }
    }
}

#[test]
fn text_full_of_brackets_is_read_once() {
    for unit in ["[", "{\"", "[ ", "{\"a\":1} x "] {
        let shown = texts(&view("keep = []"), &[&unit.repeat(50_000)]);
        assert_eq!(shown.last().map(String::as_str), Some(TEXT_WITHHELD));
    }
}

/// A path as steps: a key, or `*` for every item of a list or field of an object.
type Steps = Vec<&'static str>;

/// Marks each leaf of `shape` as "open" if some path covers it, else as "SECRET".
fn label(shape: &serde_json::Value, paths: &[&[&str]]) -> serde_json::Value {
    let below = |key: &str| -> Vec<&[&str]> {
        let follows = paths.iter().filter(|path| path.first().is_none_or(|&step| step == key || step == "*"));
        follows.map(|path| path.get(1..).unwrap_or_default()).collect()
    };
    match shape {
        serde_json::Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key, label(field, &below(key)))).collect()
        }
        serde_json::Value::Array(items) => items.iter().map(|item| label(item, &below("*"))).collect(),
        _ if paths.iter().any(|path| path.is_empty()) => "open".into(),
        _ => "SECRET".into(),
    }
}

/// A view, and an object whose leaves say whether the view should keep them.
fn cases() -> impl Strategy<Value = (View, serde_json::Value)> {
    let object = |inner: BoxedStrategy<serde_json::Value>| {
        prop::collection::vec((select(&["a", "b", "c"][..]), inner), 1..4).prop_map(serde_json::Value::from_iter)
    };
    let tree = Just(json!(0)).prop_recursive(3, 16, 3, move |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Into::into), object(inner)]
    });
    let paths = prop::collection::vec(prop::collection::vec(select(&["a", "b", "*"][..]), 1..4), 0..3);
    (object(tree.boxed()), paths, any::<bool>()).prop_map(|(shape, paths, text): (_, Vec<Steps>, _)| {
        let keep = paths.iter().map(|steps| format!("$.{}", steps.join(".")).parse().unwrap()).collect();
        (View { keep, text, ..View::default() }, label(&shape, &Vec::from_iter(paths.iter().map(Vec::as_slice))))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_outside_the_list_survives((view, document) in cases(), cuts in any::<[Index; 2]>(), frame in select(&["@", "```json\n@\n```", "Done: @."][..])) {
        let json = Some(Json::of(&document));
        let extra = Extra(vec![("future".into(), Json::of("SECRET"))]);
        let text = frame.replace('@', &format!("{document:#}"));
        let mut cuts = cuts.map(|cut| cut.index(text.len()));
        cuts.sort_unstable();
        let chunks = [&text[..cuts[0]], &text[cuts[0]..cuts[1]], &text[cuts[1]..]].map(Part::text);
        let described = Part { metadata: json.clone(), filename: "SECRET".into(), extra: extra.clone(), ..Part::data(&document) };
        let parts = [&chunks[..], &[described, Content::Raw("SECRET".into()).into()], &chunks[..2]].concat();

        let message = Message { parts: parts.clone(), metadata: json.clone(), extra: extra.clone(), ..Message::default() };
        let artifact = Artifact { parts, description: text.as_str().into(), metadata: json.clone(), extra: extra.clone(), ..Artifact::default() };
        let request = SendRequest { message: message.clone(), metadata: json.clone(), extra, ..SendRequest::default() };
        let error = Error { details: json, ..Error::new(ErrorKind::Internal, text.as_str()) };
        let shown = Json::of(&(view.message(message, true), view.artifact(artifact), view.request(request), view.error(error)));
        prop_assert!(!shown.get().contains("SECRET"), "{shown:?}");
    }

    #[test]
    fn everything_inside_the_list_survives((view, document) in cases()) {
        let open = document.to_string().matches("open").count();
        for part in [Part::data(&document), Part::text(document.to_string())] {
            prop_assert_eq!(Json::of(&view.parts(&[part], false)).get().matches("open").count(), open);
        }
    }
}
