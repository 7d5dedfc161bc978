//! A scripted HTTP server on loopback, for the faults that a real one will not make on request.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Reply {
    /// The status line and the headers, each with its line end.
    head: String,
    /// Cutting it short drops the connection, since the length in the head stays.
    pub body: Vec<u8>,
}

pub struct Server {
    /// `127.0.0.1:PORT`.
    pub host: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::reading(usize::MAX, answer)
    }

    /// It answers by the headers and hangs up, as Go's servers do when they refuse an upload.
    pub fn hasty(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::reading(0, answer)
    }

    fn reading(body_limit: usize, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { host: listener.local_addr().unwrap().to_string(), log: Arc::default() };
        let (log, answer) = (server.log.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (log, answer) = (log.clone(), answer.clone());
                std::thread::spawn(move || {
                    let request = Request::read(&stream, body_limit)?;
                    log.lock().unwrap().push(request.clone());
                    let Reply { head, body } = answer(&request);
                    stream.write_all(&[head.as_bytes(), b"Connection: close\r\n\r\n", &body].concat())
                });
            }
        });
        server
    }

    /// The requests so far whose target holds `text`.
    pub fn requests(&self, text: &str) -> Vec<Request> {
        self.log.lock().unwrap().iter().filter(|request| request.target.contains(text)).cloned().collect()
    }
}

impl Request {
    fn read(stream: &TcpStream, body_limit: usize) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return Err(io::Error::other("this is not HTTP"));
        }
        let lines: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let words: Vec<&str> = lines[0].split(' ').collect();
        let fields = lines[1..].iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> =
            fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let size = headers.get("content-length").map_or(0, |size| size.parse().unwrap());
        let mut body = vec![0; body_limit.min(size)];
        reader.read_exact(&mut body)?;
        Ok(Self { method: words[0].into(), target: words[1].into(), headers, body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// What the server at `host` answers to this request.
    pub fn forward(&self, host: &str) -> Reply {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        // HTTP/1.0, so that the reply is not in chunks and the connection ends with it.
        let head = format!("{} {} HTTP/1.0\r\n{headers}\r\n", self.method, self.target);
        let (mut stream, mut reply) = (TcpStream::connect(host).unwrap(), Vec::new());
        stream.write_all(&[head.as_bytes(), &self.body].concat()).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        let end = memchr::memmem::find(&reply, b"\r\n\r\n").unwrap();
        Reply { head: String::from_utf8(reply[..end + 2].to_vec()).unwrap(), body: reply[end + 4..].to_vec() }
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { head: format!("HTTP/1.1 {status} Scripted\r\nContent-Length: {}\r\n", body.len()), body }
    }

    pub fn has_status(&self, status: u16) -> bool {
        self.head.split(' ').nth(1) == Some(&status.to_string())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }
}
