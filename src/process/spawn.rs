//! Starts a command with nothing of runplan's about it: no signal state, terminal or descriptor.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};

use super::Launch;

/// Both output streams go to `output`. Unless it is detached, the command dies with the calling
/// thread. The caller reaps it.
pub fn spawn(launch: &Launch, output: OwnedFd) -> Result<Pid, String> {
    let (program, args) = launch.argv.split_first().ok_or("the command is empty")?;
    let mut command = Command::new(program);
    command.args(args).envs(launch.env.iter().map(|(name, value)| (name, value)));
    if let Some(cwd) = &launch.cwd {
        if !cwd.is_dir() {
            return Err(format!("cannot run `{program}` in {}: there is no such folder", cwd.display()));
        }
        command.current_dir(cwd);
    }
    let keeper = launch.detach.is_none().then(rustix::process::getpid);
    // SAFETY: `isolate` makes only system calls that are safe between fork and exec, and does not allocate.
    unsafe { command.pre_exec(move || isolate(keeper)) };
    let start = || {
        withhold_descriptors()?;
        command.stdin(Stdio::null()).stderr(output.try_clone()?).stdout(output).spawn()
    };
    start()
        .map(|child| Pid::from_child(&child))
        .map_err(|error| format!("cannot run `{program}`: {}", explain(program, launch.cwd.as_deref(), &error)))
}

fn explain(program: &str, cwd: Option<&Path>, error: &io::Error) -> String {
    let is_there = cwd.unwrap_or(Path::new(".")).join(program).is_file();
    match (error.kind(), program.contains('/'), is_there) {
        (ErrorKind::NotFound, false, false) => "it was not found on PATH. Install it, or give its path".into(),
        (ErrorKind::NotFound, false, true) => format!("it was not found on PATH. For the file here, write ./{program}"),
        (ErrorKind::NotFound, true, true) => {
            "its interpreter was not found. Check its #! line, and that it has no Windows line ends".into()
        }
        (ErrorKind::PermissionDenied, _, true) => "it is not executable. Use chmod +x, or name its interpreter".into(),
        _ => error.to_string(),
    }
}

/// Runs in the child. A session of its own keeps a script's `kill 0` from the keeper.
fn isolate(keeper: Option<Pid>) -> io::Result<()> {
    rustix::process::setsid()?;
    if keeper.is_some() {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != keeper {
            return Err(ErrorKind::BrokenPipe.into());
        }
    }
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action is no code of ours. A signal that cannot be changed only gives an error.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(())
}

/// Marks every descriptor but the standard three to close on exec, also those that we inherited: a
/// detached command that held a CI job's pipe would keep that job from ending.
fn withhold_descriptors() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<i32>() {
            // SAFETY: this sets one flag and touches no memory. A closed descriptor only gives an error.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Unblocks all signals in this thread, and so in the threads and the command that it starts.
pub fn unblock_signals() {
    // SAFETY: both calls get a pointer to a live, zeroed set.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}

/// The signals that interrupt this process. Under `nohup`, a closing terminal is not one.
pub fn interrupts() -> impl Iterator<Item = i32> {
    [libc::SIGINT, libc::SIGTERM].into_iter().chain((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP))
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, the call only fills in a struct for which zeroes are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
