//! A RESP2 client. A command is written as words with spaces between them, and a reply is read as JSON, in which an
//! error is `{"error": text}`.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::rig::{Daemon, Socket};

pub struct Client<S = TcpStream>(BufReader<S>);

pub fn socket(daemon: &Daemon) -> Socket {
    Socket::connect(daemon.address("resp.tcp"))
}

pub fn encode(command: &str) -> String {
    let mut frame = format!("*{}\r\n", command.split_whitespace().count());
    for word in command.split_whitespace() {
        write!(frame, "${}\r\n{word}\r\n", word.len()).unwrap();
    }
    frame
}

/// The text of an error reply, or an empty string for any other reply.
pub fn error_of(reply: &Value) -> &str {
    reply["error"].as_str().unwrap_or_default()
}

#[track_caller]
pub fn sample(reply: &Value) -> (i64, f64) {
    (reply[0].as_i64().unwrap(), reply[1].as_str().unwrap().parse().unwrap())
}

impl Client {
    pub fn to(daemon: &Daemon) -> Self {
        Self::over(socket(daemon).0)
    }

    #[track_caller]
    pub fn with_token(daemon: &Daemon, token: &str) -> Self {
        let mut client = Self::to(daemon);
        client.call(format!("AUTH {token}"));
        client
    }
}

impl<S: Read + Write> Client<S> {
    pub fn over(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    /// Fails only if the connection does.
    pub fn try_ask(&mut self, command: impl AsRef<str>) -> io::Result<Value> {
        self.0.get_mut().write_all(encode(command.as_ref()).as_bytes())?;
        self.read()
    }

    /// The reply, which may be an error.
    #[track_caller]
    pub fn ask(&mut self, command: impl AsRef<str>) -> Value {
        match self.try_ask(&command) {
            Ok(reply) => reply,
            Err(error) => panic!("{}: {error}", command.as_ref()),
        }
    }

    /// The reply, which must neither be an error nor hold one.
    #[track_caller]
    pub fn call(&mut self, command: impl AsRef<str>) -> Value {
        let reply = self.ask(&command);
        assert!(!reply.to_string().contains("{\"error\":"), "{}: {reply}", command.as_ref());
        reply
    }

    /// Checks for an error that begins with `start`, and returns its text.
    #[track_caller]
    pub fn refused(&mut self, command: impl AsRef<str>, start: &str) -> String {
        let reply = self.ask(&command);
        assert!(error_of(&reply).starts_with(start), "{}: expected {start:?}, got {reply}", command.as_ref());
        error_of(&reply).into()
    }

    /// Sends all the commands before it reads any reply.
    #[track_caller]
    pub fn pipeline(&mut self, commands: &[String]) -> Vec<Value> {
        let frames: String = commands.iter().map(|command| encode(command)).collect();
        self.0.get_mut().write_all(frames.as_bytes()).unwrap();
        commands.iter().map(|_| self.read().unwrap()).collect()
    }

    /// The reply to a command such as `TS.RANGE`.
    #[track_caller]
    pub fn samples(&mut self, command: impl AsRef<str>) -> Vec<(i64, f64)> {
        self.call(command).as_array().unwrap().iter().map(sample).collect()
    }

    /// All the samples of a key.
    #[track_caller]
    pub fn range(&mut self, key: &str) -> Vec<(i64, f64)> {
        self.samples(format!("TS.RANGE {key} - +"))
    }

    #[track_caller]
    pub fn newest(&mut self, key: &str) -> (i64, f64) {
        sample(&self.call(format!("TS.GET {key}")))
    }

    /// `TS.INFO`, as an object.
    #[track_caller]
    pub fn info(&mut self, key: &str) -> Value {
        let reply = self.call(format!("TS.INFO {key}"));
        reply.as_array().unwrap().chunks(2).map(|pair| (pair[0].as_str().unwrap(), pair[1].clone())).collect()
    }

    /// Every name that `SCAN` gives, sorted.
    #[track_caller]
    pub fn keys(&mut self, pattern: &str) -> Vec<String> {
        let mut names = Vec::new();
        let mut cursor = "0".to_owned();
        loop {
            let reply = self.call(format!("SCAN {cursor} MATCH {pattern}"));
            let (next, page): (String, Vec<String>) = serde_json::from_value(reply).unwrap();
            names.extend(page);
            if next == "0" {
                names.sort();
                return names;
            }
            cursor = next;
        }
    }

    fn read(&mut self) -> io::Result<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let (marker, rest) = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?.split_at(1);
        let number = || rest.parse::<i64>().unwrap();
        Ok(match marker {
            "+" => rest.into(),
            "-" => json!({"error": rest}),
            ":" => number().into(),
            "$" | "*" if number() < 0 => Value::Null,
            "$" => {
                let mut bytes = vec![0; number() as usize + 2];
                self.0.read_exact(&mut bytes)?;
                String::from_utf8_lossy(&bytes[..bytes.len() - 2]).into()
            }
            "*" => (0..number()).map(|_| self.read()).collect::<io::Result<_>>()?,
            _ => panic!("{line:?} is not RESP2"),
        })
    }
}
