//! `report.html`, of real runs and of a simulated week.

use std::fs;
use std::path::Path;

use runplan::model::*;
use runplan::report::{Presentation, Recorder};
use serde_json::Value;

use crate::support::{Finished, Runplan, Standin};

const TROUBLED: &str = r#"
name: <img src=x onerror="document.title='owned'">
steps:
  - name: burn</script><i>
    matmul: {dtype: fp32, size: 64, duration: 500ms}
    interval: 50ms
    expect: [temperature_c.max < 88]
  - pipeline: {size: 64KiB, streams: 2, chunks: 4, trials: 1, iterations: 1}
  - bandwidth: {size: 64KiB, trials: 1}
  - name: train
    command:
      shell: printf 'loss=%s\n' 3 2 nan 1; echo '<script>document.title="owned"</script>'; exit 1
      metrics: {loss: 'loss=(\S+)'}
"#;

fn troubled_run() -> Finished {
    let machine = Standin::gpus(2).set("gpu1 temperature_c=95").set("gpu1 xid=63 @cublasLtMatmul#3");
    machine.runplan().scenario(TROUBLED, &[]).exits(1)
}

/// The page's content, which is also well-formed XML.
fn content(page: &str) -> roxmltree::Document<'_> {
    let end = page.find("</main>").unwrap() + "</main>".len();
    roxmltree::Document::parse(&page[page.find("<main>").unwrap()..end]).unwrap()
}

fn text_of(node: roxmltree::Node) -> String {
    node.descendants().filter(|node| node.is_text()).filter_map(|node| node.text()).collect::<Vec<_>>().join(" ")
}

/// The text of the plot with this title, and what it shows on hover.
#[track_caller]
fn plot(page: &str, title: &str) -> (String, Value) {
    let content = content(page);
    let mut plots = content.descendants().filter(|node| node.has_attribute("data-plot"));
    let plot = plots.find(|plot| text_of(*plot).starts_with(title)).unwrap_or_else(|| panic!("no plot of {title}"));
    (text_of(plot), serde_json::from_str(plot.attribute("data-plot").unwrap()).unwrap())
}

/// The least and the greatest value of a plot's line.
fn extremes(hover: &Value, line: usize) -> (f64, f64) {
    let points = hover["lines"][line]["points"].as_array().unwrap();
    let values = points.iter().flat_map(|point| &point.as_array().unwrap()[1..]).map(|value| value.as_f64().unwrap());
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

#[test]
fn the_page_leads_with_the_verdict_and_has_what_a_vendor_asks_for() {
    let page = troubled_run().read("report.html");
    let content = content(&page);
    let text = text_of(content.root());
    assert!(text.trim_start().starts_with("FAIL <img src=x"), "{text}");
    let sections: Vec<_> = content.descendants().filter(|node| node.has_tag_name("h2")).map(text_of).collect();
    assert_eq!(sections[..2], ["Devices", "What went wrong"]);
    for section in ["Over time", "Copies and kernels, stream by stream", "GPU to GPU", "Command metrics", "The machine"]
    {
        assert!(sections.iter().any(|title| title == section), "no {section} in {sections:?}");
    }
    for fact in [
        "1650000000001",
        &Standin::uuid(1),
        "96.00.74.00.01",
        "580.65.06",
        "cooling",
        "scenario.yaml:7:",
        "1 value of loss",
    ] {
        assert!(text.contains(fact), "no {fact}");
    }

    let (labels, hover) = plot(&page, "Temperature");
    assert!(labels.contains("limit on max: 88") && labels.contains("gpu1 Xid 63"), "{labels}");
    assert_eq!(extremes(&hover, 1), (95.0, 95.0));
    assert_eq!(extremes(&plot(&page, "loss in train").1, 0), (1.0, 3.0));
    assert!(extremes(&plot(&page, "Throughput").1, 0).0 > 0.0);

    let fetches = |node: roxmltree::Node| node.has_attribute("src") || node.has_attribute("href");
    let injected = |node: roxmltree::Node| ["script", "img", "i"].contains(&node.tag_name().name());
    assert!(!content.descendants().any(|node| fetches(node) || injected(node)));
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_shows_values_on_hover_and_runs_no_script_from_the_scenario() {
    let run = troubled_run();
    let hover = "<script>
        const figure = plots.find((plot) => plot.unit === '°C').figure;
        const box = figure.getBoundingClientRect();
        const step = document.querySelector('.strip span').dataset;
        const clientX = box.left + (box.width * (Number(step.from) + Number(step.to))) / 2;
        figure.dispatchEvent(new PointerEvent('pointermove', { clientX, clientY: 50 }));
        const cursors = plots.filter((plot) => !plot.cursor.hidden).length;
        document.body.textContent = JSON.stringify([document.title, tip.hidden, cursors > 3, tip.textContent]);
    </script>";
    let browser = Runplan::new();
    browser.write("page.html", run.read("report.html").replace("</body>", &format!("{hover}</body>")));
    let mut chromium = browser.program("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--user-data-dir=profile"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.args(["--window-size=1200,900", "--dump-dom"]).arg(browser.path("page.html"));
    let shown = browser.spawn(&mut chromium).wait().exits(0).stdout;
    let seen = &shown[shown.find("<body>").unwrap()..];
    for expected in
        ["<body>[\"FAIL: &lt;img src=x", ",false,true,", " UTC · burn&lt;/script&gt;&lt;i&gt;", "gpu1  95 °C"]
    {
        assert!(seen.contains(expected), "no {expected} in {}", seen.chars().take(1000).collect::<String>());
    }
}

const WEEK_S: f64 = 7.0 * 86_400.0;
const GPUS: u32 = 8;
const STEPS: u32 = 56;

/// Feeds a recorder a week on 8 GPUs, in which one reading of one GPU spikes and one rate dips.
fn record_a_week(dir: &Path, interval_s: f64) {
    let header = Header {
        format: FORMAT,
        started: "2027-01-01T00:00:00.000Z".into(),
        scenario: "week".into(),
        ..Default::default()
    };
    let mut recorder = Recorder::start(dir, header, Secrets::default(), Presentation::default()).unwrap();
    let mut record = |t, event| recorder.record(Record { t, event }).unwrap();
    let gpus = || (0..GPUS).map(DeviceId::Gpu);
    let devices = gpus().map(|id| Device { id, name: "H100".into(), power_limit_w: Some(700.0), ..Default::default() });
    record(0.0, Event::Machine(Machine { devices: devices.collect(), ..Default::default() }));
    let planned = (1..=STEPS).map(|number| PlannedStep {
        name: format!("burn#{number}"),
        kind: "matmul".into(),
        ..Default::default()
    });
    let plan = PlanRecord { steps: planned.collect(), ..Default::default() };
    record(0.0, Event::Plan(plan.clone()));

    let ticks = (WEEK_S / interval_s) as u32 / STEPS;
    let mut state = 1_u64;
    let mut noisy = move |level: f64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (level * (0.98 + 0.04 * (state >> 40) as f64 / f64::from(1 << 24)) * 1e3).round() / 1e3
    };
    for (number, PlannedStep { name: step, .. }) in (0..).zip(&plan.steps) {
        let time = |tick: u32| f64::from(number * ticks + tick) * interval_s;
        record(time(0), Event::StepStarted { step: step.clone() });
        for (tick, device) in (0..ticks).flat_map(|tick| gpus().map(move |device| (tick, device))) {
            let odd = (number, tick, device) == (30, ticks / 3, DeviceId::Gpu(5));
            let levels =
                [97.0, 70_000.0, 86.0, 69_000.0, 690.0, 98.0, if odd { 104.0 } else { 65.0 }, 70.0, 1700.0, 2600.0];
            let values = levels.map(&mut noisy).into_iter().chain([5.0, 16.0]).map(Some).collect();
            record(time(tick), Event::Sample { step: step.clone(), device, values });
            let values = vec![Num(noisy(if odd { 120.0 } else { 680.0 }))];
            record(time(tick), Event::Values { step: step.clone(), device, metric: "tflops".into(), values });
        }
        record(time(ticks), Event::StepFinished(finished(step, gpus())));
    }
    record(WEEK_S, Event::End(Ending { exit: Exit::Pass, untested: Vec::new() }));
    assert_eq!(recorder.finish(), Exit::Pass);
}

/// As many checks and figures as a real burn leaves.
fn finished(step: &str, gpus: impl Iterator<Item = DeviceId>) -> StepResult {
    let mut result = StepResult { step: step.into(), ..Default::default() };
    for (device, series) in gpus.flat_map(|device| telemetry::SERIES.map(|series| (device, series))) {
        let verdict =
            Verdict::new(device, format!("{}.mean >= 50", series.name), Status::Pass, "").values(65.432, 50.0);
        result.checks.push(Verdict { metric: Some(format!("{}.mean", series.name)), ..verdict });
        result.metrics.extend(<Statistic as strum::VariantArray>::VARIANTS.iter().map(|statistic| Measurement {
            device,
            metric: format!("{}.{statistic}", series.name),
            value: Num(65.432),
            unit: series.unit.into(),
            better: series.better,
        }));
    }
    result
}

/// The test runs itself again, alone in a process, so that the memory is the recorder's.
fn a_week_stays_small(test: &str, interval_s: f64) {
    const FOLDER: &str = "RUNPLAN_TEST_WEEK";
    if let Some(dir) = std::env::var_os(FOLDER) {
        record_a_week(dir.as_ref(), interval_s);
        let peak_kib = procfs::process::Process::myself().unwrap().status().unwrap().vmhwm.unwrap();
        return fs::write(Path::new(&dir).join("peak_kib"), peak_kib.to_string()).unwrap();
    }
    let scratch = Runplan::new().env(FOLDER, "out");
    let mut alone = scratch.program(std::env::current_exe().unwrap());
    let status = alone.args([test, "--exact", "--include-ignored"]).status().unwrap();
    assert!(status.success(), "{}", scratch.read("stdout"));

    let (page, peak_kib) = (scratch.read("out/report.html"), scratch.read("out/peak_kib").parse::<u64>().unwrap());
    println!("the page has {} bytes, and memory peaked at {peak_kib} KiB", page.len());
    assert!(page.len() < 2_000_000 && peak_kib < 100 << 10);
    let (temperature, throughput) = (plot(&page, "Temperature").1, plot(&page, "Throughput").1);
    for gpu in 0..GPUS as usize {
        assert_eq!((extremes(&temperature, gpu).1 > 100.0, extremes(&throughput, gpu).0 < 130.0), (gpu == 5, gpu == 5));
    }
}

#[test]
fn a_week_sampled_every_two_minutes_stays_small_and_keeps_its_spikes() {
    a_week_stays_small("html::a_week_sampled_every_two_minutes_stays_small_and_keeps_its_spikes", 120.0);
}

#[test]
#[ignore = "needs 4 GB of disk and several minutes"]
fn full_week_sampled_twice_a_second_stays_small_and_keeps_its_spikes() {
    a_week_stays_small("html::full_week_sampled_twice_a_second_stays_small_and_keeps_its_spikes", 0.5);
}
