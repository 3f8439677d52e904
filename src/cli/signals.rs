//! SIGTERM and SIGINT, which end a one-off command and make `serve` drain.

use std::{io, process::ExitCode};

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Exit;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        }
    }
}

/// Runs a command, unless a signal stops it. The exit code is then 128 plus the signal's number,
/// as a shell reports it.
pub async fn until_signal(command: impl Future<Output = Exit>) -> Exit {
    let mut signals = Signals::install()?;

    tokio::select! {
        exit = command => exit,
        signal = signals.next() => {
            let number = u8::try_from(signal.as_raw_value())?;
            Ok(ExitCode::from(128 + number))
        }
    }
}
