//! What expressions come to, and that none of them panics.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::Operand;

fn scope() -> Scope {
    let unknown = || Value::absent(Unresolved::Unsupported("no peak".into()));
    let peak = Value::map([("known", false.into()), ("tflops", unknown())]);
    let device = Value::map([("name", "NVIDIA A40".into()), ("peak", peak), ("power_limit_w", unknown())]);
    let mut scope = Scope::default();
    for (name, text) in [("version", "3.10"), ("agent", "007"), ("country", "NO"), ("nothing", ""), ("model", "A40")] {
        scope.define(name, Value::plain(text));
    }
    scope.define("versions", Value::list(["3.10", "3.9"].map(Value::plain)));
    scope.define("trap", "${{ model }}".into());
    scope.define("devices", Value::list([device.clone()]));
    scope.define("device", device);
    scope.define("env", Value::map([("N", Value::plain("4"))]));
    scope
}

fn measured(reference: &Reference) -> Result<f64, Unresolved> {
    match (&reference.origin, reference.metric.as_str()) {
        (Origin::Peers, _) => Err(Unresolved::NothingToCompare("no peers".into())),
        (_, "loss") => Ok(f64::NAN),
        (_, "zero") => Ok(0.0),
        (_, "lacking") => Err(Unresolved::Unsupported("unsupported".into())),
        (_, "broken") => Err(Unresolved::Missing("the query failed".into())),
        _ => Ok(600.0),
    }
}

fn fill(text: &str) -> Result<String, String> {
    let value = Template::parse(text)?.fill(&scope(), &Budget::default());
    value.map(|value| value.to_string()).map_err(|failure| failure.to_string())
}

fn check(text: &str) -> Result<bool, Unresolved> {
    Check::parse(text).unwrap().evaluate(&scope(), &measured).map(|comparison| comparison.holds)
}

fn condition(text: &str) -> Result<bool, Unresolved> {
    Condition::parse(text).unwrap().evaluate(&scope(), &measured)
}

#[test]
fn a_var_is_a_number_in_arithmetic_and_its_source_text_in_text() {
    for (template, text) in [
        ("${{ version }} ${{ agent }} ${{ country }}", "3.10 007 NO"),
        ("${{ 'py' ~ version }}", "py3.10"),
        ("${{ agent + 1 }} ${{ 8 / 2 }} ${{ env.N * 2 }} ${{ -agent }} ${{ 7 // 2 }}", "8 4 8 -7 3"),
        ("${{ versions | join(',') }} ${{ versions | first }} ${{ versions[-1] }}", "3.10,3.9 3.10 3.9"),
        ("${{ version if model == 'A40' else 0 }}", "3.10"),
        ("${{ [model] + versions }}", "[A40,3.10,3.9]"),
        ("${{ model[1:] }} ${{ model | lower }} ${{ 1 < 2 }}", "40 a40 true"),
        ("${{ env.UNSET | default('x') }} ${{ typo | default(version) }}", "x 3.10"),
        ("${{ devices | map(attribute='name') | join }}", "NVIDIA A40"),
        ("${{ {'a': {'b': '}}'}}.a.b }}", "}}"),
        ("${HOME} ${#A[@]} {{.ID}} {% x %} {# y #}", "${HOME} ${#A[@]} {{.ID}} {% x %} {# y #}"),
        ("${{ trap }} ${{ '${{' }}", "${{ model }} ${{"),
    ] {
        assert_eq!(fill(template).as_deref(), Ok(text), "{template}");
    }
}

#[test]
fn a_wrong_template_says_what_to_write() {
    for (template, advice) in [
        ("${{ modle }}", "did you mean `model`"),
        ("${{ 1 if true else modle }}", "did you mean `model`"),
        ("${{ device.nmae }}", "did you mean `name`"),
        ("${{ env.UNSET }}", "default("),
        ("${{ steps.burn.products }}", "only checks and `when`"),
        ("a ${{ versions }}", "join"),
        ("${{ model", "never closed"),
        ("${{ model + 1 }}", "`A40` is not a number"),
        ("${{ versions + model }}", "`A40` is not a list"),
        ("${{ max(1, 2) }}", "is a filter"),
        ("${{ model | lwoer }}", "unknown filter"),
        ("${{ 'x' * 10**9 }}", "limit"),
        ("${{ [0] * 10**8 }}", "limit"),
        ("${{ range(10**9) }}", "limit"),
    ] {
        let complaint = fill(template).unwrap_err();
        assert!(complaint.contains(advice), "{template}: {complaint}");
    }
}

#[test]
fn a_check_shows_both_values() {
    let compare = |text| Check::parse(text).unwrap().evaluate(&scope(), &measured).unwrap();
    assert_eq!(
        compare("tflops.mean >= 100 * agent"),
        Comparison { left: 600.0.into(), right: 700.0.into(), holds: false }
    );
    assert_eq!(compare("model == 'A40'").left, Operand::Text("A40".into()));
}

#[test]
fn templates_in_a_check_are_values_and_not_text() {
    for text in [
        "${{ tflops.mean > 599 }}",
        "${{ agent }} < tflops.mean",
        "tflops.mean == 60 * ${{ agent + 3 }}",
        "device.name == 'NVIDIA ${{ model }}'",
        "tflops.${{ 'mean' }} == 600",
    ] {
        assert_eq!(check(text), Ok(true), "{text}");
    }
}

#[test]
fn nothing_that_is_missing_compares_true() {
    for relation in ["<", "<=", ">", ">=", "==", "!="] {
        for side in [
            "nothing",
            "none",
            "loss.max",
            "zero / zero",
            "1 / zero",
            "env.UNSET",
            "broken",
            "[] | min",
            "nothing | int",
        ] {
            let text = format!("{side} {relation} tflops.mean");
            assert!(check(&text).is_err() && condition(&text).is_err(), "{text}");
        }
        assert!(check(&format!("tflops.mean {relation} model")).is_err());
    }
    assert!(condition("nothing is lt(85)").is_err());
    assert!(condition("country").unwrap_err().to_string().contains("write `false`"));
}

#[test]
fn each_reason_for_having_no_value_is_kept() {
    assert!(matches!(check("loss.max < 10"), Err(Unresolved::NotFinite(_))));
    assert!(matches!(check("peers.loss.max > loss.max"), Err(Unresolved::NotFinite(_))));
    assert!(matches!(check("peers.broken > broken"), Err(Unresolved::Missing(_))));
    assert!(matches!(check("tflops.mean > 0.85 * peers.tflops.mean"), Err(Unresolved::NothingToCompare(_))));
    for peak in [
        "0.5 * device.peak.tflops",
        "device.peak.tflops | round",
        "device.peak.tflops | default(1)",
        "[1, device.peak.tflops] | min",
        "devices | map(attribute='peak.tflops') | max",
        "lacking | default(1)",
    ] {
        assert!(matches!(check(&format!("tflops.mean > {peak}")), Err(Unresolved::Unsupported(_))), "{peak}");
    }
}

#[test]
fn a_condition_can_ask_what_a_device_supports() {
    assert_eq!(condition("lacking is defined or device.peak.tflops is defined"), Ok(false));
    assert_eq!(condition("device.power_limit_w | default(0) < 75"), Ok(true));
    assert_eq!(condition("device.peak.known and broken > 0"), Ok(false));
    assert_eq!(
        condition("nothing is none and nothing == none and nothing == '' and 'A40' in device.name and 1 < agent < 8"),
        Ok(true)
    );
    assert!(condition("broken is defined").is_err());
}

#[test]
fn references_are_listed_as_written() {
    let text = "tflops.p05 >= peers.tflops.mean + steps['burn[v=' ~ version ~ ']'].products + baseline.products * steps.a.b.max";
    let check = Check::parse(text).unwrap();
    let shown: Vec<_> = check.references(&scope()).iter().map(Reference::to_string).collect();
    assert_eq!(
        shown,
        ["tflops.p05", "peers.tflops.mean", "steps['burn[v=3.10]'].products", "baseline.products", "steps.a.b.max"]
    );
    assert_eq!(check.subject(&scope()).unwrap().to_string(), "tflops.p05");
    assert_eq!(Check::parse("2 * products > agent").unwrap().subject(&scope()), None);
}

#[test]
fn a_check_is_one_comparison() {
    for (text, advice) in [
        ("1 < a < 3", "one comparison"),
        ("a < 1 and b < 2", "one comparison"),
        ("a", "LEFT OP RIGHT"),
        ("a in b", "LEFT OP RIGHT"),
        ("exit_code = 0", "`==`"),
        ("a => 5", "`>=`"),
        ("a ≥ 5", "`>=`"),
        ("a > 80%", "bare number"),
        ("duration_s < 60s", "bare number"),
        ("a < 1 }} b", "closes nothing"),
    ] {
        let complaint = Check::parse(text).unwrap_err();
        assert!(complaint.contains(advice), "{text}: {complaint}");
    }
}

/// Mostly well-formed, so that evaluation is reached.
fn expressions() -> impl Strategy<Value = String> {
    let pick = |words: &'static str| prop::sample::select(words.split("  ").map(String::from).collect::<Vec<_>>());
    let leaves = pick(
        "0  -1  2.5  1e308  9223372036854775807  170141183460469231731687303715884105727  ''  'é'  '%5000s'  none  true  []  {}  \
         version  versions  nothing  device  devices  env  tflops.mean  loss.max  peers.a  steps  steps.a.b  range(9)  ${{ model }}",
    );
    leaves.prop_recursive(4, 24, 3, move |inner| {
        let operators = pick("+  -  *  /  //  %  **  ~  <  ==  !=  in  not in  and  or  if");
        let filters = pick(
            "abs  round  int  float  min  sum  sort  first  last  length  list  join  default  split  replace  batch  slice  \
             indent  format  items  dictsort  unique  reverse  zip  chain  groupby  map  select  attr  string  pprint",
        );
        prop_oneof![
            (inner.clone(), operators, inner.clone()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            (inner.clone(), filters, prop::collection::vec(inner.clone(), 0..3))
                .prop_map(|(a, filter, args)| format!("({a} | {filter}({}))", args.join(", "))),
            (inner.clone(), inner.clone(), pick("  :  ::")).prop_map(|(a, b, colon)| format!("{a}[{colon}{b}]")),
            (inner.clone(), inner).prop_map(|(a, b)| format!("[{a}, {{{b}: 1}} ]")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_check_that_has_a_verdict_compared_finite_values(left in expressions(), right in expressions()) {
        let _ = fill(&format!("${{{{ {left} }}}}"));
        let comparison = Check::parse(&format!("{left} >= {right}")).ok().and_then(|check| check.evaluate(&scope(), &measured).ok());
        for operand in comparison.into_iter().flat_map(|comparison| [comparison.left, comparison.right]) {
            prop_assert!(matches!(operand, Operand::Number(number) if number.0.is_finite()));
        }
    }

    #[test]
    fn any_text_is_a_check_or_a_complaint(text in r#"([a-c01 .<=(\[\])'"\\|é≥{}\n-]|\$\{\{|\}\}){0,24}"#) {
        let _ = fill(&text);
        match Check::parse(&text) {
            Ok(check) => drop(check.evaluate(&scope(), &measured)),
            Err(complaint) => prop_assert!(!complaint.is_empty()),
        }
    }
}
