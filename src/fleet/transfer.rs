//! Carries a journal through a pod's log: gzip, whose trailer holds the length and a checksum, in
//! marked lines of base64 among whatever else was printed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::model::{Event, RUN_STEP, Record};
use crate::report::{folder, is_sample};

const MARK: &str = "runplan-journal:";
/// A line of this many bytes, in base64, is written to a pipe in one piece.
const PIECE: usize = 3000;
/// The kubelet starts a new log at 10 MiB and serves only the newest. This makes 8 MiB of text.
const MOST_BYTES: usize = 6 << 20;

/// Prints the journal that is in `dir`.
pub fn send(dir: &Path, out: &mut dyn Write) -> io::Result<()> {
    send_within(dir, MOST_BYTES, out)
}

fn send_within(dir: &Path, room: usize, out: &mut dyn Write) -> io::Result<()> {
    let packed = match pack(dir, true, room)? {
        Some(whole) => whole,
        None => pack(dir, false, usize::MAX)?.unwrap_or_default(),
    };
    let count = packed.len().div_ceil(PIECE);
    for (number, piece) in (1..).zip(packed.chunks(PIECE)) {
        out.write_all(format!("{MARK}{number}/{count}:{}\n", STANDARD.encode(piece)).as_bytes())?;
    }
    out.flush()
}

/// Nothing, if it takes more than `room` bytes.
fn pack(dir: &Path, with_samples: bool, room: usize) -> io::Result<Option<Vec<u8>>> {
    let mut journal = BufReader::new(File::open(dir.join(folder::JOURNAL))?);
    let (mut packed, mut line) = (GzEncoder::new(Vec::new(), Compression::default()), Vec::new());
    let text =
        "The samples were left on the node, since they do not fit in a pod's log. Every verdict and figure is here.";
    let mut note =
        (!with_samples).then(|| Record { t: 0.0, event: Event::Note { step: RUN_STEP.into(), text: text.into() } });
    while journal.read_until(b'\n', &mut line)? > 0 {
        if with_samples || !is_sample(&line) {
            packed.write_all(&line)?;
        }
        if let Some(note) = note.take() {
            writeln!(packed, "{}", serde_json::to_string(&note)?)?;
        }
        if packed.get_ref().len() > room {
            return Ok(None);
        }
        line.clear();
    }
    packed.finish().map(Some)
}

/// A pod's log, taken apart.
pub struct Received {
    /// What was printed for people.
    pub console: String,
    packed: Result<Vec<u8>, String>,
}

impl Received {
    pub fn from_log(log: &str) -> Self {
        let (mut console, mut packed) = (String::new(), Vec::new());
        let (mut pieces, mut expected) = (0, None);
        for line in log.lines() {
            match piece(line) {
                Some((before, number, count, bytes)) => {
                    console += before;
                    if number == 1 {
                        (packed, pieces) = (Vec::new(), 0);
                    }
                    packed.extend(bytes);
                    (pieces, expected) = (pieces + 1, Some(count));
                }
                None => console.extend([line, "\n"]),
            }
        }
        let packed = match expected {
            None => Err("the pod's log holds no journal".into()),
            Some(count) if pieces != count => {
                Err(format!("the journal was cut short: the pod's log has {pieces} of its {count} parts"))
            }
            Some(_) => match io::copy(&mut GzDecoder::new(&packed[..]), &mut io::sink()) {
                Ok(_) => Ok(packed),
                Err(why) => Err(format!("the journal in the pod's log was cut short or damaged ({why})")),
            },
        };
        Self { console, packed }
    }

    /// The journal, if all of it arrived.
    pub fn journal(&self) -> Result<impl Read, String> {
        self.packed.as_deref().map(GzDecoder::new).map_err(Clone::clone)
    }
}

/// Any unfinished line that came before it, its number, the count of pieces, and its bytes.
fn piece(line: &str) -> Option<(&str, usize, usize, Vec<u8>)> {
    let (before, rest) = line.rsplit_once(MARK)?;
    let (number, rest) = rest.split_once('/')?;
    let (count, text) = rest.split_once(':')?;
    Some((before, number.parse().ok()?, count.parse().ok()?, STANDARD.decode(text).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::random::random;

    fn journal() -> String {
        let sample = |number| format!("{{\"t\":1.0,\"event\":{{\"sample\":{}}}}}\n", random(1, number));
        format!("first\n{}last\n", (0..1000).map(sample).collect::<String>())
    }

    fn log(journal: &str, room: usize) -> Vec<String> {
        let (dir, mut out) = (tempfile::tempdir().unwrap(), Vec::new());
        std::fs::write(dir.path().join(folder::JOURNAL), journal).unwrap();
        send_within(dir.path(), room, &mut out).unwrap();
        String::from_utf8(out).unwrap().lines().map(Into::into).collect()
    }

    fn receive(log: &str) -> Result<String, String> {
        Received::from_log(log).journal().map(|journal| io::read_to_string(journal).unwrap())
    }

    #[test]
    fn a_journal_comes_through_among_other_output() {
        let log = format!("hello\n{}\nbye\n", log(&journal(), MOST_BYTES).join("\nnoise\nunfinished "));
        assert_eq!(receive(&log), Ok(journal()));
        assert!(!Received::from_log(&log).console.contains(MARK));
    }

    #[test]
    fn any_cut_or_change_is_noticed() {
        let lines = log(&journal(), MOST_BYTES);
        assert!(lines.len() > 3);
        for lost in 0..lines.len() {
            let log = [&lines[..lost], &lines[lost + 1..]].concat().join("\n");
            assert!(receive(&log).unwrap_err().contains("cut short"));
        }
        let whole = lines.join("\n");
        assert!((1..40).all(|cut| receive(&whole[..whole.len() - cut]).is_err()));
        let changed = [&whole[..500], if &whole[500..501] == "A" { "B" } else { "A" }, &whole[501..]].concat();
        assert!(receive(&changed).unwrap_err().contains("damaged"));
    }

    #[test]
    fn a_journal_that_is_too_long_loses_only_its_samples_and_says_so() {
        let journal = receive(&log(&journal().repeat(30), 1000).join("\n")).unwrap();
        assert!(journal.starts_with("first\n") && journal.ends_with("last\n") && !journal.contains("\"sample\""));
        assert!(journal.contains("The samples were left on the node"));
    }
}
