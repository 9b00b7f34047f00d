//! Checks and conditions: the expressions that can use measured values.

use std::sync::Arc;

use super::compare::{self, Relation};
use super::evaluate::Evaluator;
use super::term::{Op, Term};
use super::{Budget, Failure, Measured, Reference, Scope, Unresolved, Value, template};
use crate::model::Operand;

/// The name under which a scope says whether a step's parameters could be filled. No var can have it.
const PARAMETERS: &str = "its parameters are known";

/// What checks and conditions have in common. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Expression {
    text: Arc<str>,
    term: Arc<Term>,
    home: Option<Scope>,
}

impl Expression {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        Ok(Self { text: text.into(), term: Arc::new(Term::parse(&template::inline(text)?)?), home: None })
    }

    pub fn uses(&self, name: &str) -> bool {
        self.term.uses(name)
    }

    /// Whether it asks about the machine's devices or their driver.
    pub fn uses_machine(&self) -> bool {
        self.term.uses_machine()
    }

    /// The measured values that it uses, from left to right, or the first name that is wrong.
    pub fn survey(&self, scope: &Scope, budget: &Budget) -> Result<Vec<Reference>, Failure> {
        let mut found = Vec::new();
        self.evaluator(scope, &nothing_measured, budget).survey(&self.term, false, &mut found).map(|()| found)
    }

    fn evaluator<'a>(&'a self, scope: &'a Scope, measured: Measured<'a>, budget: &'a Budget) -> Evaluator<'a> {
        Evaluator { scope, home: self.home.as_ref(), measured: Some(measured), budget }
    }
}

fn nothing_measured(reference: &Reference) -> Result<f64, Unresolved> {
    Err(Unresolved::Missing(format!("`{reference}` has not been measured")))
}

/// Stands in for every measurement, so that the rest of an expression can be tried before a run.
fn any_number(_: &Reference) -> Result<f64, Unresolved> {
    Ok(1.0)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub left: Operand,
    pub right: Operand,
    pub holds: bool,
}

/// `LEFT OP RIGHT`, compiled. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Check {
    expression: Expression,
    relation: Relation,
}

impl Check {
    /// Any name that is neither in the scope nor `peers`, `steps` or `baseline` is the step's own metric.
    pub fn parse(text: &str) -> Result<Self, String> {
        let expression = Expression::parse(text)?;
        let is_comparison = |term: &Term| matches!(term.op, Op::Compare(_) | Op::And | Op::Or);
        let sides = &expression.term.args;
        let several = || Err("a check is one comparison: write each as a check of its own".into());
        match &expression.term.op {
            Op::Compare(relations) => match relations[..] {
                [Relation::In | Relation::NotIn] => Err(Self::SHAPE.into()),
                [relation] if !sides.iter().any(|side| matches!(side.op, Op::Compare(_))) => {
                    Ok(Self { relation, expression })
                }
                _ => several(),
            },
            Op::And | Op::Or if sides.iter().any(is_comparison) => several(),
            Op::If => Err("put the `if` in brackets on one side, or write `{check: ..., when: ...}`".into()),
            _ => Err(Self::SHAPE.into()),
        }
    }

    const SHAPE: &str = "a check is `LEFT OP RIGHT`, with OP one of < <= > >= == !=, such as `temperature_c.max < 88`";

    pub fn text(&self) -> &str {
        &self.expression.text
    }

    pub fn expression(&self) -> &Expression {
        &self.expression
    }

    /// The measured values that it uses in this scope, from left to right.
    pub fn references(&self, scope: &Scope) -> Vec<Reference> {
        self.expression.survey(scope, &Budget::default()).unwrap_or_default()
    }

    /// The reference on the left, if that is all there is on the left.
    pub fn subject(&self, scope: &Scope) -> Option<Reference> {
        let budget = Budget::default();
        self.expression.evaluator(scope, &nothing_measured, &budget).reference(&self.expression.term.args[0])?.ok()
    }

    pub fn evaluate(&self, scope: &Scope, measured: Measured) -> Result<Comparison, Unresolved> {
        Ok(self.compare(scope, measured, &Budget::default())?)
    }

    /// Works it out with made-up measurements, to find values of the wrong type before a run.
    pub fn rehearse(&self, scope: &Scope, budget: &Budget) -> Result<(), Failure> {
        self.compare(scope, &any_number, budget).map(drop)
    }

    fn compare(&self, scope: &Scope, measured: Measured, budget: &Budget) -> Result<Comparison, Failure> {
        let evaluator = self.expression.evaluator(scope, measured, budget);
        let sides = &self.expression.term.args;
        let (left, right) = match (evaluator.value(&sides[0]), evaluator.value(&sides[1])) {
            (Ok(left), Ok(right)) => (left, right),
            (Err(left), Err(right)) => return Err(std::cmp::min_by_key(left, right, leniency)),
            (Err(failure), _) | (_, Err(failure)) => return Err(failure),
        };
        // `exit_code != 'zero'` would hold whatever was measured.
        let mut found = Vec::new();
        for (side, value, other) in [(&sides[0], &left, &right), (&sides[1], &right, &left)] {
            found.clear();
            evaluator.survey(side, true, &mut found)?;
            if !found.is_empty() && value.number().is_some() && other.as_bool().is_none() {
                compare::number(other)?;
            }
        }
        let holds = self.relation.holds(&left, &right)?;
        let has_text = [&left, &right].iter().any(|value| value.number().is_none());
        let operand = |value: &Value| match value.number() {
            Some(number) if !has_text || value.as_str().is_none() => Operand::from(number),
            _ => Operand::Text(value.to_string()),
        };
        Ok(Comparison { left: operand(&left), right: operand(&right), holds })
    }
}

/// Where neither side has a value, the graver reason counts: a lack of peers must not hide a NaN.
fn leniency(failure: &Failure) -> u8 {
    match failure {
        Failure::Unresolved(Unresolved::NotFinite(_)) => 0,
        Failure::Unresolved(Unresolved::Missing(_)) => 2,
        Failure::Unresolved(Unresolved::Unsupported(_)) => 3,
        Failure::Unresolved(Unresolved::NothingToCompare(_)) | Failure::NotYet => 4,
        _ => 1,
    }
}

/// A boolean expression, compiled. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Condition(Expression);

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        Expression::parse(text).map(Self)
    }

    /// The condition on a step whose parameters could not be filled for some device. It cannot be
    /// resolved in a scope that [`Self::mark_parameters`] gave a reason.
    pub fn parameters_known() -> Self {
        let term = Term { op: Op::Path(PARAMETERS.into()), args: Vec::new() };
        Self(Expression { text: PARAMETERS.into(), term: Arc::new(term), home: None })
    }

    pub fn mark_parameters(scope: &Scope, why_unknown: Option<&str>) -> Scope {
        let unknown = |why| Value::absent(Unresolved::Missing(format!("the step cannot be set up: {why}")));
        scope.with(PARAMETERS, why_unknown.map_or(true.into(), unknown))
    }

    /// The same condition, with its vars and matrix always taken from `home`.
    pub fn written_in(&self, home: &Scope) -> Self {
        Self(Expression { home: Some(home.clone()), ..self.0.clone() })
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn expression(&self) -> &Expression {
        &self.0
    }

    pub fn evaluate(&self, scope: &Scope, measured: Measured) -> Result<bool, Unresolved> {
        Ok(self.decide(scope, measured, &Budget::default())?)
    }

    /// Whether it cannot hold in this scope, whatever is measured and whatever is not yet known.
    pub fn is_ruled_out(&self, scope: &Scope, budget: &Budget) -> bool {
        fn is_false(term: &Term, evaluator: &Evaluator) -> bool {
            match term.op {
                Op::And => term.args.iter().any(|part| is_false(part, evaluator)),
                _ => evaluator.value(term).and_then(|value| compare::truth(&value)) == Ok(false),
            }
        }
        is_false(&self.0.term, &self.0.evaluator(scope, &nothing_measured, budget))
    }

    /// Works it out with made-up measurements, to find values of the wrong type before a run.
    pub fn rehearse(&self, scope: &Scope, budget: &Budget) -> Result<(), Failure> {
        self.decide(scope, &any_number, budget).map(drop)
    }

    fn decide(&self, scope: &Scope, measured: Measured, budget: &Budget) -> Result<bool, Failure> {
        compare::truth(&self.0.evaluator(scope, measured, budget).value(&self.0.term)?)
    }
}
