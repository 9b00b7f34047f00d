//! An expression as a tree that owns its parts, made from minijinja's syntax tree.

use minijinja::machinery::ast::{BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::machinery::parse_expr;

use super::Value;
use super::compare::Relation;
use super::jinja::{Call, Callee, Operator};

/// The longest expression, in bytes.
pub const MAX_EXPRESSION: usize = 2000;
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub op: Op,
    pub args: Vec<Term>,
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    Constant(Value),
    /// A name. The arguments are the keys that follow it.
    Path(String),
    /// A key written after a dot, where a wrong one is a misspelling.
    Field(String),
    /// A value and a key.
    Index,
    List,
    /// Keys and values, in turn.
    Map,
    Not,
    And,
    Or,
    /// The test, the value if it holds, and the value if not.
    If,
    /// A relation between each pair of neighbours.
    Compare(Vec<Relation>),
    Concat,
    /// The `default` filter and the `defined` test, which alone may be given what is not there.
    Default,
    Defined,
    Operator(Operator),
    Call(Call),
}

impl Term {
    pub fn parse(source: &str) -> Result<Self, String> {
        if source.trim().is_empty() {
            return Err("the expression is empty".into());
        }
        if source.len() > MAX_EXPRESSION {
            return Err(format!("this expression is longer than the limit of {MAX_EXPRESSION} bytes"));
        }
        // minijinja's lexer leaves expression mode at `}}`, and what follows would be lost.
        if super::template::find_close(source).is_some() {
            return Err("this `}}` closes nothing: a template is written `${{ name }}`".into());
        }
        let syntax = parse_expr(source).map_err(|error| {
            let detail = error.detail().unwrap_or("syntax error");
            format!("cannot read `{}`: {}", source.trim(), usual_slip(source).unwrap_or(detail))
        })?;
        convert(&syntax, 0)
    }

    /// Whether the expression starts a path with this name.
    pub fn uses(&self, name: &str) -> bool {
        matches!(&self.op, Op::Path(root) if root == name) || self.args.iter().any(|arg| arg.uses(name))
    }

    pub fn uses_machine(&self) -> bool {
        match &self.op {
            Op::Path(root) if root == "device" || root == "devices" => true,
            Op::Path(root) if root == "run" => {
                self.args.iter().any(|key| matches!(&key.op, Op::Field(key) if key == "driver"))
            }
            _ => self.args.iter().any(Self::uses_machine),
        }
    }

    fn new(op: Op, args: impl Into<Vec<Self>>) -> Self {
        Self { op, args: args.into() }
    }

    fn constant(data: impl Into<minijinja::Value>) -> Self {
        Self::new(Op::Constant(Value::scalar(data)), [])
    }

    fn index(mut self, key: Self) -> Self {
        if !matches!(self.op, Op::Path(_)) {
            return Self::new(Op::Index, [self, key]);
        }
        self.args.push(key);
        self
    }
}

/// What to write, for the slips that people make in an expression that does not parse.
fn usual_slip(source: &str) -> Option<&'static str> {
    let has = |texts: &[&str]| texts.iter().any(|text| source.contains(text));
    let words = || source.split([' ', '<', '>', '=', '(', ')', '*', '/']);
    let has_unit = |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_err();
    if has(&["≥", "≤", "≠", "=>", "=<", "<>", "==="]) {
        Some("write a comparison as `<`, `<=`, `>`, `>=`, `==` or `!=`")
    } else if has(&["&&", "||"]) || source.starts_with('!') {
        Some("write `and`, `or` and `not`")
    } else if has(&["="]) && !has(&["==", "<=", ">=", "!=", "("]) {
        Some("write `==` to compare")
    } else if words().any(has_unit) {
        Some("write a bare number such as `0.85`, in the metric's own unit")
    } else {
        None
    }
}

fn convert(expr: &Expr, depth: usize) -> Result<Term, String> {
    if depth > MAX_DEPTH {
        return Err(format!("this expression is nested deeper than the limit of {MAX_DEPTH} levels"));
    }
    let inner = |expr: &Expr| convert(expr, depth + 1);
    let all = |exprs: &[Expr]| exprs.iter().map(inner).collect::<Result<Vec<_>, _>>();
    let or_none = |expr: &Option<Expr>| expr.as_ref().map_or_else(|| Ok(Term::constant(())), inner);
    Ok(match expr {
        Expr::Var(var) => Term::new(Op::Path(var.id.into()), []),
        Expr::Const(constant) => Term::constant(constant.value.clone()),
        Expr::GetAttr(get) => inner(&get.expr)?.index(Term::new(Op::Field(get.name.into()), [])),
        Expr::GetItem(get) => inner(&get.expr)?.index(inner(&get.subscript_expr)?),
        Expr::Slice(slice) => Term::new(
            Op::Operator(Operator::Slice),
            [inner(&slice.expr)?, or_none(&slice.start)?, or_none(&slice.stop)?, or_none(&slice.step)?],
        ),
        Expr::UnaryOp(unary) => match unary.op {
            UnaryOpKind::Not => Term::new(Op::Not, [inner(&unary.expr)?]),
            UnaryOpKind::Neg => Term::new(Op::Operator(Operator::Subtract), [Term::constant(0), inner(&unary.expr)?]),
        },
        Expr::BinOp(binary) => Term::new(binary_op(binary.op), [inner(&binary.left)?, inner(&binary.right)?]),
        Expr::Compare(chain) => {
            let sides = [&chain.expr].into_iter().chain(chain.ops.iter().map(|link| &link.expr));
            let relations = chain.ops.iter().map(|link| relation(link.op)).collect();
            Term::new(Op::Compare(relations), sides.map(inner).collect::<Result<Vec<_>, _>>()?)
        }
        Expr::IfExpr(choice) => {
            let otherwise = choice.false_expr.as_ref().map_or_else(|| Ok(Term::constant("")), inner)?;
            Term::new(Op::If, [inner(&choice.test_expr)?, inner(&choice.true_expr)?, otherwise])
        }
        Expr::Filter(filter) => call(Callee::Filter, filter.name, filter.expr.as_ref(), &filter.args, depth)?,
        Expr::Test(test) => call(Callee::Test, test.name, Some(&test.expr), &test.args, depth)?,
        Expr::Call(function) => match &function.expr {
            Expr::Var(var) => call(Callee::Function, var.id, None, &function.args, depth)?,
            _ => return Err("values have no methods: write `tflops.mean`, or a filter such as `name | lower`".into()),
        },
        Expr::List(list) => Term::new(Op::List, all(&list.items)?),
        Expr::Tuple(tuple) => Term::new(Op::List, all(&tuple.items)?),
        Expr::Map(map) => {
            let pairs = all(&map.keys)?.into_iter().zip(all(&map.values)?);
            Term::new(Op::Map, pairs.flat_map(<[Term; 2]>::from).collect::<Vec<_>>())
        }
    })
}

fn call(callee: Callee, name: &str, subject: Option<&Expr>, written: &[CallArg], depth: usize) -> Result<Term, String> {
    let mut args = Vec::from_iter(subject.map(|subject| convert(subject, depth + 1)).transpose()?);
    let mut keywords = Vec::new();
    for arg in written {
        let expr = match arg {
            CallArg::Pos(expr) => expr,
            CallArg::Kwarg(keyword, expr) => {
                keywords.push((*keyword).to_owned());
                expr
            }
            _ => return Err(format!("write out each argument of `{name}`")),
        };
        args.push(convert(expr, depth + 1)?);
    }
    let op = match (callee, name, args.len(), Relation::of_test(name)) {
        (Callee::Filter, "default" | "d", 2 | 3, _) => Op::Default,
        (Callee::Test, "defined", 1, _) => Op::Defined,
        (Callee::Test, "undefined", 1, _) => return Ok(Term::new(Op::Not, [Term::new(Op::Defined, args)])),
        (Callee::Test, _, 2, Some(relation)) => Op::Compare(vec![relation]),
        _ => Op::Call(Call::new(callee, name, keywords)?),
    };
    Ok(Term::new(op, args))
}

fn binary_op(kind: BinOpKind) -> Op {
    let compare = |relation| Op::Compare(vec![relation]);
    match kind {
        BinOpKind::Eq => compare(Relation::Equal),
        BinOpKind::Ne => compare(Relation::Unequal),
        BinOpKind::Lt => compare(Relation::Below),
        BinOpKind::Lte => compare(Relation::AtMost),
        BinOpKind::Gt => compare(Relation::Above),
        BinOpKind::Gte => compare(Relation::AtLeast),
        BinOpKind::In => compare(Relation::In),
        BinOpKind::ScAnd => Op::And,
        BinOpKind::ScOr => Op::Or,
        BinOpKind::Concat => Op::Concat,
        BinOpKind::Add => Op::Operator(Operator::Add),
        BinOpKind::Sub => Op::Operator(Operator::Subtract),
        BinOpKind::Mul => Op::Operator(Operator::Multiply),
        BinOpKind::Div => Op::Operator(Operator::Divide),
        BinOpKind::FloorDiv => Op::Operator(Operator::FloorDivide),
        BinOpKind::Rem => Op::Operator(Operator::Remainder),
        BinOpKind::Pow => Op::Operator(Operator::Power),
    }
}

fn relation(kind: CompareOpKind) -> Relation {
    match kind {
        CompareOpKind::Eq => Relation::Equal,
        CompareOpKind::Ne => Relation::Unequal,
        CompareOpKind::Lt => Relation::Below,
        CompareOpKind::Lte => Relation::AtMost,
        CompareOpKind::Gt => Relation::Above,
        CompareOpKind::Gte => Relation::AtLeast,
        CompareOpKind::In => Relation::In,
        CompareOpKind::NotIn => Relation::NotIn,
    }
}
