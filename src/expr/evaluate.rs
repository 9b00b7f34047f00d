//! Works out a term in a scope. Measured values are asked for only as they are reached.

use super::compare::{Relation, truth};
use super::term::{Op, Term};
use super::{Budget, Failure, Measured, RESERVED, Reference, Scope, Unresolved, Value, suggest, unknown};

#[derive(Clone, Copy)]
pub(super) struct Evaluator<'a> {
    pub scope: &'a Scope,
    /// Where the expression was written, if that is not where it is judged. It has all but the device.
    pub home: Option<&'a Scope>,
    /// Templates have none.
    pub measured: Option<Measured<'a>>,
    pub budget: &'a Budget,
}

impl Evaluator<'_> {
    pub fn value(&self, term: &Term) -> Result<Value, Failure> {
        self.budget.spend(1)?;
        let arg = |place: usize| self.value(&term.args[place]);
        let args = || term.args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>, _>>();
        match &term.op {
            Op::Constant(value) => Ok(value.clone()),
            Op::Field(name) => Ok(name.as_str().into()),
            Op::Path(root) => self.path(root, &term.args),
            Op::Index => self.index(&arg(0)?, "this value", &term.args[1]),
            Op::List => Value::list(args()?).bounded(),
            Op::Map => {
                let args = args()?;
                let fields = args.chunks(2).map(|pair| Ok((pair[0].text()?, pair[1].clone())));
                Value::map(fields.collect::<Result<Vec<_>, Failure>>()?).bounded()
            }
            Op::Not => Ok((!truth(&arg(0)?)?).into()),
            Op::And | Op::Or => {
                let first = arg(0)?;
                if truth(&first)? == matches!(term.op, Op::Or) { Ok(first) } else { arg(1) }
            }
            Op::If => arg(if truth(&arg(0)?)? { 1 } else { 2 }),
            Op::Compare(relations) => self.chain(relations, &term.args).map(Value::from),
            Op::Concat => {
                let text = arg(0)?.text()? + &arg(1)?.text()?;
                self.budget.spend_bytes(text.len())?;
                Value::from(text).bounded()
            }
            Op::Default => match self.if_defined(&term.args[0], is_device_field(&term.args[0]))? {
                Some(value) if term.args.len() == 2 || !truth(&arg(2)?)? || truth(&value)? => Ok(value),
                _ => arg(1),
            },
            Op::Defined => Ok(self.if_defined(&term.args[0], true)?.is_some().into()),
            Op::Operator(operator) => operator.apply(&args()?, self.budget),
            Op::Call(call) => call.apply(&args()?, self.budget),
        }
    }

    /// Collects the measured values that `term` names, and refuses a wrong name, in every branch.
    pub fn survey(&self, term: &Term, may_be_undefined: bool, found: &mut Vec<Reference>) -> Result<(), Failure> {
        if let Op::Path(root) = &term.op {
            let outcome = match self.reference(term) {
                Some(reference) => reference.map(|reference| found.push(reference)),
                None => self.path(root, &term.args).map(drop),
            };
            match outcome {
                Err(Failure::Undefined(_)) if may_be_undefined => {}
                Err(failure @ (Failure::Undefined(_) | Failure::Limit(_))) => return Err(failure),
                _ => {}
            }
        }
        // In `x if x is defined else y`, the test guards the names beside it.
        let guards =
            |term: &Term| matches!(term.op, Op::Defined) || term.args.iter().any(|arg| matches!(arg.op, Op::Defined));
        term.args.iter().enumerate().try_for_each(|(place, arg)| {
            let is_guarded = match term.op {
                Op::Default | Op::Defined => place == 0,
                Op::If | Op::And | Op::Or => place > 0 && guards(&term.args[0]),
                _ => false,
            };
            self.survey(arg, may_be_undefined || is_guarded, found)
        })
    }

    /// The measured value that `term` is, if it is one.
    pub fn reference(&self, term: &Term) -> Option<Result<Reference, Failure>> {
        match &term.op {
            Op::Path(root) if self.is_measured(root) => Some(self.resolve(root, &term.args)),
            _ => None,
        }
    }

    fn scope_of(&self, root: &str) -> &Scope {
        self.home.filter(|_| root != "device").unwrap_or(self.scope)
    }

    fn is_measured(&self, root: &str) -> bool {
        self.measured.is_some()
            && (["steps", "peers", "baseline"].contains(&root)
                || !RESERVED.contains(&root) && self.scope_of(root).get(root).is_none())
    }

    fn resolve(&self, root: &str, keys: &[Term]) -> Result<Reference, Failure> {
        let keys = keys.iter().map(|key| self.value(key)?.text()).collect::<Result<_, _>>()?;
        Reference::from_path(root, keys, self.scope)
    }

    fn path(&self, root: &str, keys: &[Term]) -> Result<Value, Failure> {
        if let Some(measured) = self.measured.filter(|_| self.is_measured(root)) {
            let reference = self.resolve(root, keys)?;
            return match measured(&reference)? {
                number if number.is_finite() => Ok(number.into()),
                number => Err(Unresolved::NotFinite(format!("`{reference}` is {number}")).into()),
            };
        }
        let scope = self.scope_of(root);
        let start = scope.get(root).ok_or_else(|| undefined(root, scope))?.present()?.clone();
        keys.iter().try_fold(start, |value, key| self.index(&value, root, key))
    }

    fn index(&self, value: &Value, root: &str, key: &Term) -> Result<Value, Failure> {
        let is_field = matches!(key.op, Op::Field(_));
        let key = self.value(key)?;
        let name = key.text()?;
        let item = match (value.as_map(), value.as_list()) {
            (Some(map), _) => map.get(&name).ok_or_else(|| match root {
                "env" => Failure::Unset(format!(
                    "the environment has no `{name}`: set it, or write `env.{name} | default('VALUE')`"
                )),
                _ if is_field => Failure::Undefined(format!("`{root}` has no `{name}`{}", suggest(&name, map.keys()))),
                _ => Failure::Unset(format!("`{root}` has no `{name}`")),
            })?,
            (_, Some(list)) => {
                let place: isize = name.parse().map_err(|_| {
                    Failure::Undefined(format!("a list has no `{name}`: pick an item with `[0]`, or use `| length`"))
                })?;
                let place = usize::try_from(place).ok().or(list.len().checked_add_signed(place));
                place.and_then(|place| list.get(place)).ok_or_else(|| {
                    Failure::Unset(format!("`{root}` has no item {name}: the list's length is {}", list.len()))
                })?
            }
            _ => return Err(Failure::Undefined(format!("{} has no `{name}`", value.quoted()))),
        };
        item.present().cloned()
    }

    fn chain(&self, relations: &[Relation], sides: &[Term]) -> Result<bool, Failure> {
        let mut left = self.value(&sides[0])?;
        for (relation, side) in relations.iter().zip(&sides[1..]) {
            let right = self.value(side)?;
            self.budget.spend_bytes(left.bytes() + right.bytes())?;
            let holds = match &side.op {
                Op::Constant(none) if none.is_null() && relation.is_equality() => {
                    left.is_null() == (*relation == Relation::Equal)
                }
                _ => relation.holds(&left, &right)?,
            };
            if !holds {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    /// There is no value for a name that is not there. A failed query is still a failure.
    fn if_defined(&self, term: &Term, may_be_unsupported: bool) -> Result<Option<Value>, Failure> {
        match self.value(term) {
            Err(Failure::Unresolved(Unresolved::Unsupported(_))) if may_be_unsupported => Ok(None),
            Err(Failure::Undefined(_) | Failure::Unset(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// `default` can stand in for `device.power_limit_w`, but never for a peak or a measurement.
fn is_device_field(term: &Term) -> bool {
    matches!(&term.op, Op::Path(root) if root == "device") && term.args.len() == 1
}

fn undefined(name: &str, scope: &Scope) -> Failure {
    Failure::Undefined(match name {
        "device" => "`device` is only known in checks, `when` and the parameters of a step that runs per device: \
                     set `per_device`, or use `devices[0]`"
            .into(),
        "matrix" => "there is no `matrix` on this step or around it".into(),
        "steps" | "peers" | "baseline" => format!("`{name}` is measured, so only checks and `when` can use it"),
        "vars" => "write a var by its name alone, with no `vars.`".into(),
        _ => unknown("name", name, scope.names()),
    })
}
