//! An HTTP proxy in front of a real S3 server, which counts requests, and delays, fails or swallows them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;

pub enum Action {
    Pass,
    Fail,
    /// The server carries the request out, but its reply never arrives.
    SwallowReply,
}

/// It is given a request's method and path.
type Rule = dyn Fn(&str) -> Action + Send + Sync;

pub struct Gateway {
    pub endpoint: String,
    address: SocketAddr,
    shared: Option<Arc<Shared>>,
}

struct Shared {
    rule: Box<Rule>,
    server: String,
    requests: Mutex<Vec<String>>,
    swallowed: Mutex<Vec<TcpStream>>,
}

impl Gateway {
    pub fn to(endpoint: &str, rule: impl Fn(&str) -> Action + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = endpoint.trim_start_matches("http://").into();
        let shared =
            Arc::new(Shared { rule: Box::new(rule), server, requests: Mutex::default(), swallowed: Mutex::default() });
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || accept(&listener, &weak));
        Self { endpoint: format!("http://{address}"), address, shared: Some(shared) }
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        self.shared.iter().flat_map(|shared| std::mem::take(&mut *shared.requests.lock())).collect()
    }

    pub fn swallowed_replies(&self) -> usize {
        self.shared.as_ref().map_or(0, |shared| shared.swallowed.lock().len())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared = None;
        // Wakes the listener's thread, which ends because its rule is gone.
        _ = TcpStream::connect(self.address);
    }
}

fn accept(listener: &TcpListener, shared: &Weak<Shared>) {
    while let Ok((client, _)) = listener.accept() {
        let Some(shared) = shared.upgrade() else { return };
        thread::spawn(move || forward(client, &shared));
    }
}

/// Each connection carries one request.
fn forward(mut client: TcpStream, shared: &Shared) -> io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let head = (&mut reader)
        .lines()
        .take_while(|line| line.as_ref().is_ok_and(|line| !line.is_empty()))
        .collect::<io::Result<Vec<_>>>()?;
    let Some(request) = head.first().map(|line| line.trim_end_matches(" HTTP/1.1")) else { return Ok(()) };
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    shared.requests.lock().push(request.into());
    let action = (shared.rule)(request);
    if let Action::Fail = action {
        return client.write_all(b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    }
    let mut server = TcpStream::connect(&shared.server)?;
    server.write_all(&[head.join("\r\n").as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat())?;
    if let Action::Pass = action {
        return io::copy(&mut server, &mut client).map(drop);
    }
    io::copy(&mut server, &mut io::sink())?;
    shared.swallowed.lock().push(client);
    Ok(())
}
