//! Hands values to minijinja for arithmetic, filters and tests, and takes back the results.

use std::sync::{Arc, LazyLock, OnceLock};

use minijinja::value::{Enumerator, Kwargs, Object, ValueKind};
use minijinja::{Environment, ErrorKind, Expression, UndefinedBehavior, context};
use strum::VariantArray;

use super::value::{ITEM_BYTES, MAX_VALUE_BYTES, Repr, too_large};
use super::{Budget, Failure, Unresolved, Value, compare};

/// What one operator or filter may burn. minijinja gives about 64 bytes of data for each unit.
const FUEL: u64 = 50_000;
/// What entering minijinja costs, in operations.
const ENTRY_COST: usize = 8;

/// Filters and tests that are given a scalar's source text, not its number.
const ON_TEXT: [&str; 13] = [
    "capitalize",
    "endingwith",
    "indent",
    "join",
    "length",
    "lines",
    "lower",
    "replace",
    "split",
    "startingwith",
    "title",
    "trim",
    "upper",
];
/// Filters whose results are items of their input, which keep their source text.
const PICKING: [&str; 12] =
    ["first", "last", "list", "map", "max", "min", "reject", "reverse", "select", "sort", "unique", "chain"];

static ENGINE: LazyLock<Environment> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_fuel(Some(FUEL));
    engine
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, strum::IntoStaticStr)]
pub(super) enum Operator {
    #[strum(serialize = "a + b")]
    Add,
    #[strum(serialize = "a - b")]
    Subtract,
    #[strum(serialize = "a * b")]
    Multiply,
    #[strum(serialize = "a / b")]
    Divide,
    #[strum(serialize = "a // b")]
    FloorDivide,
    #[strum(serialize = "a % b")]
    Remainder,
    #[strum(serialize = "a ** b")]
    Power,
    #[strum(serialize = "a[b:c:d]")]
    Slice,
}

impl Operator {
    pub fn apply(self, args: &[Value], budget: &Budget) -> Result<Value, Failure> {
        static COMPILED: LazyLock<Vec<Expression>> = LazyLock::new(|| {
            let compile = |operator: &Operator| ENGINE.compile_expression(operator.into()).expect("it is valid");
            Operator::VARIANTS.iter().map(compile).collect()
        });
        let mut bridge = Bridge::new(budget)?;
        let joins_text = self == Self::Add && args.iter().all(|arg| arg.as_str().is_some());
        let numbers: Option<Vec<_>> = args.iter().map(Value::numeric).collect();
        let numbers = numbers.filter(|_| !joins_text && self != Self::Slice);
        let is_arithmetic = numbers.is_some();
        let operands = match numbers {
            Some(numbers) => numbers,
            None => {
                let sends = args.iter().map(|arg| bridge.send(arg, false));
                sends.collect::<Result<_, _>>()?
            }
        };
        let operand = |place: usize| operands.get(place).cloned().unwrap_or_default();
        let names = context! { a => operand(0), b => operand(1), c => operand(2), d => operand(3) };
        match COMPILED[self as usize].eval(names) {
            Ok(result) => bridge.receive(&result, !is_arithmetic),
            Err(error) if is_arithmetic => Err(Unresolved::Missing(detail(&error)).into()),
            Err(error) if error.kind() == ErrorKind::OutOfFuel || detail(&error).contains("too large") => {
                Err(too_large())
            }
            Err(_) if self == Self::Add && args.iter().any(|arg| arg.as_list().is_some()) => {
                let item = args.iter().find(|arg| arg.as_list().is_none()).unwrap_or(&args[0]);
                Err(Failure::Invalid(format!("{} is not a list: write it as `[a, b]`", item.quoted())))
            }
            Err(error) => {
                let not_a_number = args.iter().find_map(|arg| compare::number(arg).err());
                Err(not_a_number.filter(|_| self != Self::Slice).unwrap_or_else(|| Failure::Invalid(detail(&error))))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Callee {
    Filter,
    Test,
    Function,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    callee: Callee,
    name: String,
    /// The names of the last arguments.
    keywords: Vec<String>,
}

impl Call {
    pub fn new(callee: Callee, name: &str, keywords: Vec<String>) -> Result<Self, String> {
        let exists = |sort: &str| ENGINE.empty_state().perform_test(sort, &[name.into()]).unwrap_or(false);
        match callee {
            Callee::Function if name == "range" => {}
            Callee::Function if exists("filter") => {
                return Err(format!("`{name}` is a filter: write `value | {name}`, or `[a, b] | {name}`"));
            }
            Callee::Filter | Callee::Test if exists(&callee.to_string()) => {}
            _ => return Err(format!("unknown {callee} `{name}`")),
        }
        Ok(Self { callee, name: name.into(), keywords })
    }

    pub fn apply(&self, args: &[Value], budget: &Budget) -> Result<Value, Failure> {
        let name = self.name.as_str();
        if self.callee != Callee::Test && args.first().is_some_and(Value::is_null) {
            return Err(Failure::Invalid(format!("`{name}` cannot take an empty value")));
        }
        let as_text = ON_TEXT.contains(&name) || (self.callee, name) == (Callee::Filter, "string");
        let mut bridge = Bridge::new(budget)?;
        let mut sent = args
            .iter()
            .enumerate()
            .map(|(place, arg)| bridge.send(arg, as_text && place == 0))
            .collect::<Result<Vec<_>, _>>()?;
        if !self.keywords.is_empty() {
            let named = sent.split_off(sent.len() - self.keywords.len());
            sent.push(Kwargs::from_iter(self.keywords.iter().cloned().zip(named)).into());
        }
        let mut state = ENGINE.empty_state();
        let result = match self.callee {
            Callee::Filter => state.apply_filter(name, &sent),
            Callee::Test => state.perform_test(name, &sent).map(Into::into),
            Callee::Function => state.lookup(name).unwrap_or_default().call(&mut state, &sent),
        };
        budget.spend(state.fuel_levels().map_or(0, |(burnt, _)| burnt as usize))?;
        let value = match result {
            Ok(result) => bridge.receive(&result, PICKING.contains(&name)),
            Err(error) if error.kind() == ErrorKind::OutOfFuel || detail(&error).contains("too many elements") => {
                Err(too_large())
            }
            Err(error) => Err(Failure::Invalid(format!("`{name}`: {}", detail(&error)))),
        };
        bridge.touched.get().cloned().map_or(value, Err)
    }
}

fn detail(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

/// One trip to minijinja and back.
struct Bridge<'a> {
    budget: &'a Budget,
    /// The first absent field that a filter read.
    touched: Arc<OnceLock<Failure>>,
    /// The numbers that were sent and that would not print as they were written.
    spelled: Vec<Value>,
    received_bytes: usize,
}

impl<'a> Bridge<'a> {
    fn new(budget: &'a Budget) -> Result<Self, Failure> {
        budget.spend(ENTRY_COST)?;
        Ok(Self { budget, touched: Arc::default(), spelled: Vec::new(), received_bytes: 0 })
    }

    fn send(&mut self, value: &Value, as_text: bool) -> Result<minijinja::Value, Failure> {
        self.budget.spend(1)?;
        match &value.0 {
            Repr::Scalar { .. } if as_text => Ok(value.text()?.into()),
            Repr::Scalar { data, written: Some(text) } if data.to_string() != **text => {
                self.spelled.push(value.clone());
                Ok(data.clone())
            }
            Repr::List(list) => list.items.iter().map(|item| self.send(item, as_text)).collect(),
            _ => Ok(lend(value.present()?, &self.touched)),
        }
    }

    fn receive(&mut self, result: &minijinja::Value, is_picked: bool) -> Result<Value, Failure> {
        let bytes = ITEM_BYTES + result.as_str().map_or(0, str::len);
        self.budget.spend_bytes(bytes)?;
        self.received_bytes += bytes;
        if self.received_bytes > MAX_VALUE_BYTES {
            return Err(too_large());
        }
        if let Some(lent) = result.downcast_object_ref::<LentMap>() {
            return Ok(lent.map.clone());
        }
        let invalid = |error| Failure::Invalid(detail(&error));
        match result.kind() {
            ValueKind::Undefined => Err(Failure::Unset("there is no such item".into())),
            ValueKind::Number if f64::try_from(result.clone()).is_ok_and(|number| !number.is_finite()) => {
                Err(Unresolved::Missing("the result is not a finite number, as after a division by zero".into()).into())
            }
            ValueKind::None | ValueKind::Bool | ValueKind::Number => {
                self.budget.spend(self.spelled.len())?;
                let original = self.spelled.iter().find(|sent| is_picked && sent.data() == Some(result));
                Ok(original.cloned().unwrap_or_else(|| Value::scalar(result.clone())))
            }
            ValueKind::String => Ok(Value::scalar(result.clone())),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = result.try_iter().map_err(invalid)?.map(|item| self.receive(&item, is_picked));
                Value::list(items.collect::<Result<Vec<_>, _>>()?).bounded()
            }
            _ => Err(Failure::Invalid(format!("a scenario cannot use `{result}`"))),
        }
    }
}

/// A map whose fields are converted as a filter reads them, so that only those that it reads matter.
#[derive(Debug)]
struct LentMap {
    map: Value,
    touched: Arc<OnceLock<Failure>>,
}

fn lend(value: &Value, touched: &Arc<OnceLock<Failure>>) -> minijinja::Value {
    match &value.0 {
        Repr::Scalar { data, .. } => data.clone(),
        Repr::List(list) => list.items.iter().map(|item| lend(item, touched)).collect(),
        Repr::Map(_) => minijinja::Value::from_object(LentMap { map: value.clone(), touched: touched.clone() }),
        Repr::Absent(why) => {
            touched.get_or_init(|| Failure::clone(why));
            minijinja::Value::UNDEFINED
        }
    }
}

impl Object for LentMap {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        Some(lend(self.map.as_map()?.get(key.as_str()?)?, &self.touched))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.map.as_map().into_iter().flatten().map(|(key, _)| key.as_str().into()).collect())
    }
}
