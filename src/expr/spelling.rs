//! Finds the right name that is nearest to a misspelt one.

/// Messages list the right names only where they are this few.
const LISTED: usize = 24;

/// "Did you mean" with the nearest of `known`, or else the list of them. It starts with punctuation,
/// to follow a sentence that names `wrong`.
pub fn suggest<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(S::as_ref).collect();
    match nearest(wrong, &known) {
        Some(right) => format!(": did you mean `{right}`?"),
        None if (1..=LISTED).contains(&known.len()) => format!(": write one of `{}`", known.join("`, `")),
        None => String::new(),
    }
}

/// A whole message on a name that is not among the `known` names of this sort.
pub fn unknown<S: AsRef<str>>(sort: &str, wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    // Escaping shows what an editor hides, such as a no-break space.
    let shown = wrong.chars().take(100).collect::<String>().escape_debug().to_string();
    format!("unknown {sort} `{shown}`{}", suggest(wrong, known))
}

fn nearest<'a>(wrong: &str, known: &[&'a str]) -> Option<&'a str> {
    if wrong.len() > 100 {
        return None;
    }
    let wrong = wrong.to_lowercase();
    let distance = |right: &str| {
        let right = right.to_lowercase();
        let allowed = (wrong.chars().count() / 3).max(1);
        let edits = (right.len().abs_diff(wrong.len()) <= 4 * allowed).then(|| strsim::osa_distance(&wrong, &right));
        let is_stem = wrong.len().min(right.len()) >= 3 && (right.starts_with(&wrong) || wrong.starts_with(&right));
        edits.filter(|edits| *edits <= allowed).or(is_stem.then_some(allowed + 1))
    };
    known.iter().filter_map(|right| Some((distance(right)?, *right))).min_by_key(|found| found.0).map(|found| found.1)
}
