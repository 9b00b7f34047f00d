//! The lines that a fleet prints as it goes. A blocked console delays no limit.

use std::io::{self, Write};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use crate::model::Secrets;
use crate::report::text;

pub struct Progress {
    lines: Sender<String>,
    printer: JoinHandle<()>,
}

impl Progress {
    pub fn start(secrets: Secrets) -> Self {
        let (lines, queue) = mpsc::channel::<String>();
        let printer = thread::spawn(move || {
            for line in queue {
                let _ = writeln!(io::stdout(), "{}", text::line(&secrets.mask(&line)));
            }
        });
        Self { lines, printer }
    }

    pub fn say(&self, line: String) {
        let _ = self.lines.send(line);
    }

    pub fn finish(self) {
        drop(self.lines);
        let _ = self.printer.join();
    }
}
