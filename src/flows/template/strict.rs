//! Tests and filters that order or add values. The stock ones sort by type, skip what is missing
//! and take null for zero; these read decimal strings as numbers, exactly, and fail on the rest.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, ToPrimitive};
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, filters};

use super::{SharedValue, export, fault, import};
use crate::flows::number;
use crate::views::Value;

type Operand = minijinja::Value;

/// The filter that marks a string as a number that the operator wrote.
pub(super) const NUMBER_LITERAL: &str = "_number_literal";

pub(super) fn install(jinja: &mut Environment<'static>) {
    let mut add_test = |names: &[&'static str], holds: fn(Ordering) -> bool| {
        for &name in names {
            jinja.add_test(name, move |left: &Operand, right: &Operand| {
                let (mut left, mut right) = (Key::of(left, true)?, Key::of(right, true)?);
                read_decimals(vec![&mut left, &mut right]);
                left.compare(&right).map(holds)
            });
        }
    };
    add_test(&["lt", "lessthan", "<"], Ordering::is_lt);
    add_test(&["le", "<="], Ordering::is_le);
    add_test(&["gt", "greaterthan", ">"], Ordering::is_gt);
    add_test(&["ge", ">="], Ordering::is_ge);
    jinja.add_filter(NUMBER_LITERAL, |literal: &str| {
        let number = number::decimal(&literal.into()).ok_or_else(|| fault("not a number"));
        number.map(|number| Operand::from_object(SharedValue(Value::Number(number.to_string().into()))))
    });

    jinja.add_filter("sort", |state: &State, list: &Operand, options: Kwargs| {
        let reverse = options.get::<Option<bool>>("reverse")?.unwrap_or(false);
        sorted(state, list, &options, reverse).map(Operand::from)
    });
    for (name, reverse) in [("min", false), ("max", true)] {
        jinja.add_filter(name, move |state: &State, list: &Operand, options: Kwargs| {
            sorted(state, list, &options, reverse).map(|items| items.into_iter().next().unwrap_or_default())
        });
    }
    jinja.add_filter("sum", sum);
    jinja.add_filter("int", |state: &State, value: &Operand, default: Option<Operand>, base, options: Kwargs| {
        refuse_null(value, default.as_ref(), &options)?;
        filters::int(state, value, default, base, options)
    });
    jinja.add_filter("float", |state: &State, value: &Operand, default: Option<Operand>, options: Kwargs| {
        refuse_null(value, default.as_ref(), &options)?;
        filters::float(state, value, default, options)
    });
}

/// What a value is ordered by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Bool(bool),
    Number(BigDecimal),
    Text(String),
    List(Vec<Key>),
}

impl Key {
    fn of(operand: &Operand, case_sensitive: bool) -> Result<Self, Error> {
        Self::of_value(&export(operand, 0)?, case_sensitive)
    }

    fn of_value(value: &Value, case_sensitive: bool) -> Result<Self, Error> {
        match value {
            Value::Bool(flag) => Ok(Self::Bool(*flag)),
            Value::String(text) if case_sensitive => Ok(Self::Text(text.to_string())),
            Value::String(text) => Ok(Self::Text(text.to_ascii_lowercase())),
            Value::List(items) => {
                items.iter().map(|item| Self::of_value(item, case_sensitive)).collect::<Result<_, _>>().map(Self::List)
            }
            Value::Null => Err(fault("cannot compare null")),
            Value::Object(_) => Err(fault("cannot compare an object")),
            Value::Number(_) => number::decimal(value)
                .map(Self::Number)
                .ok_or_else(|| fault("cannot compare a number with so many digits")),
        }
    }

    fn compare(&self, other: &Self) -> Result<Ordering, Error> {
        if let (Self::List(ours), Self::List(theirs)) = (self, other) {
            let difference = ours.iter().zip(theirs).find(|(ours, theirs)| ours != theirs);
            return difference.map_or(Ok(ours.len().cmp(&theirs.len())), |(ours, theirs)| ours.compare(theirs));
        }
        if self.kind() != other.kind() {
            return Err(fault(format!("cannot compare {} with {}", self.kind(), other.kind())));
        }
        Ok(self.cmp(other))
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
        }
    }
}

/// Makes numbers of the strings among `keys`, if all of them are decimal; in lists, place by place.
/// Deciding pair by pair would give no order: `"9" < "10" < "1a" < "9"`.
fn read_decimals(keys: Vec<&mut Key>) {
    let (mut places, mut strings) = (Vec::<Vec<&mut Key>>::new(), Vec::new());
    for key in keys {
        match key {
            Key::List(items) => {
                places.resize_with(places.len().max(items.len()), Vec::new);
                places.iter_mut().zip(items).for_each(|(place, item)| place.push(item));
            }
            Key::Text(text) => strings.push((number::decimal(&text.as_str().into()), key)),
            Key::Bool(_) | Key::Number(_) => {}
        }
    }
    let decimals: Option<Vec<_>> = strings.into_iter().map(|(number, key)| Some((number?, key))).collect();
    for (number, key) in decimals.into_iter().flatten() {
        *key = Key::Number(number);
    }
    places.into_iter().for_each(read_decimals);
}

/// The items in order, with equal ones as they came.
fn sorted(state: &State, list: &Operand, options: &Kwargs, reverse: bool) -> Result<Vec<Operand>, Error> {
    let case_sensitive = options.get::<Option<bool>>("case_sensitive")?.unwrap_or(false);
    let attributes = options.get::<Option<&str>>("attribute")?.unwrap_or_default();
    options.assert_all_used()?;
    let mut keyed = Vec::new();
    for item in items(state, list)? {
        let keys = attributes.split(',').map(|path| Key::of(&attribute(&item, path.trim())?, case_sensitive));
        keyed.push((Key::List(keys.collect::<Result<_, _>>()?), item));
    }
    read_decimals(keyed.iter_mut().map(|(key, _)| key).collect());
    keyed.sort_by(|(a, _), (b, _)| if reverse { b.cmp(a) } else { a.cmp(b) });
    // Keys sort by their type first, so two types always meet in some pair of neighbours.
    for pair in keyed.windows(2) {
        pair[0].0.compare(&pair[1].0)?;
    }
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}

fn sum(
    state: &State,
    list: &Operand,
    path: Option<&str>,
    start: Option<Operand>,
    options: Kwargs,
) -> Result<Operand, Error> {
    let path = path.or(options.get("attribute")?).unwrap_or_default();
    let start = start.or(options.get("start")?).unwrap_or(0.into());
    options.assert_all_used()?;
    let terms = items(state, list)?.iter().map(|item| attribute(item, path)).collect::<Result<Vec<_>, _>>()?;
    let Ok(mut total) = term(&start) else {
        // `sum(start=[])` joins lists.
        return filters::sum(state, terms.into(), None, Some(start), Kwargs::from_iter::<[(&str, Operand); 0]>([]));
    };
    for operand in &terms {
        total += term(operand)?;
    }
    let exact = import(&number::value(&total));
    // A sum of floats stays a float, so that it can be computed with.
    if !exact.is_number() && terms.iter().all(Operand::is_number) {
        return Ok(total.to_f64().into());
    }
    Ok(exact)
}

fn term(operand: &Operand) -> Result<BigDecimal, Error> {
    match export(operand, 0)? {
        Value::Bool(flag) => Ok(u8::from(flag).into()),
        value => number::decimal(&value).ok_or_else(|| fault("an item of the sum is not a number")),
    }
}

fn items(state: &State, list: &Operand) -> Result<Vec<Operand>, Error> {
    if list.is_none() || list.is_undefined() {
        return Err(fault("the list is null or undefined"));
    }
    list.try_iter()?.map(|item| state.consume_fuel(1).map(|()| item)).collect()
}

/// What the dotted `path` leads to in `item`; with no path, the item.
fn attribute(item: &Operand, path: &str) -> Result<Operand, Error> {
    let mut found = item.clone();
    for step in path.split('.').filter(|step| !step.is_empty()) {
        found = step.parse().map_or_else(|_| found.get_attr(step), |index| found.get_item_by_index(index))?;
    }
    if found.is_undefined() { Err(fault("an item lacks the attribute")) } else { Ok(found) }
}

fn refuse_null(value: &Operand, default: Option<&Operand>, options: &Kwargs) -> Result<(), Error> {
    if value.is_none() && default.is_none() && !options.has("default") {
        return Err(fault("null is not a number"));
    }
    Ok(())
}
