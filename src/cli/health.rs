//! `tidegate health`, for containers that have no HTTP client of their own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::Duration;

use super::Outcome;
use crate::config::Config;

const PATIENCE: Duration = Duration::from_secs(3);

pub fn run(config: &Config) -> Outcome {
    let address = config.http.listen.get().ok_or("http.listen is off")?.0;
    let ask = || {
        let (mut stream, mut status) = (TcpStream::connect_timeout(&address, PATIENCE)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        BufReader::new(stream).read_line(&mut status).map(|_| status)
    };
    match ask().map_err(|error| format!("no daemon answers at {address}: {error}"))? {
        status if status.starts_with("HTTP/1.1 200") => Ok(ExitCode::SUCCESS),
        status => Err(format!("the daemon at {address} is not ready: {}", status.trim()).into()),
    }
}
