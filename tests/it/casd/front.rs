//! A stand-in for the services that cannot be installed: it relays to `buildbox-casd`, and adds what they do.
//!
//! Like BuildGrid with a LogStream service, it names a stream once a job runs. It wants each request's
//! digest function. Like BuildBuddy with a read-only key, it can pretend that writes succeed.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::bytestream::{ReadRequest, ReadResponse};
use bazel_remote_apis::google::longrunning::Operation;
use bazel_remote_apis::google::protobuf::Any;
use bytes::{Buf, Bytes, BytesMut};
use h2::RecvStream;
use h2::server::SendResponse;
use parking_lot::Mutex;
use prost::Message;
use tonic::Code;
use tonic::codegen::http::{HeaderMap, Request, Response};

use super::Casd;

const STREAM: &str = "logs/stdout";

pub struct Front {
    /// `grpc://127.0.0.1:PORT`.
    pub url: String,
    state: Arc<State>,
    _runtime: tokio::runtime::Runtime,
}

struct State {
    socket: PathBuf,
    /// For each read of the stream in turn: its text from the start, and the code that ends the read.
    reads: Mutex<std::vec::IntoIter<(&'static str, Code)>>,
    executed: Mutex<Vec<api::ExecuteRequest>>,
    drops_writes: AtomicBool,
}

impl Front {
    pub fn start(casd: &Casd, reads: Vec<(&'static str, Code)>) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("grpc://{}", listener.local_addr().unwrap());
        let reads = Mutex::new(reads.into_iter());
        let state = Arc::new(State {
            socket: casd.socket(),
            reads,
            executed: Mutex::default(),
            drops_writes: false.into(),
        });
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(socket));
            }
        });
        Self { url, state, _runtime: runtime }
    }

    /// The SHA-256 of each action that it was asked to run.
    pub fn actions(&self) -> Vec<String> {
        self.state.executed.lock().iter().map(|request| request.action_digest.clone().unwrap().hash).collect()
    }

    /// Large blobs, which are sent as streams, are still stored.
    pub fn drop_writes(&self) {
        self.state.drops_writes.store(true, Ordering::Relaxed);
    }

    pub fn reads_left(&self) -> usize {
        self.state.reads.lock().len()
    }
}

impl State {
    async fn serve(self: Arc<Self>, socket: tokio::net::TcpStream) -> Result<(), h2::Error> {
        let mut connection = h2::server::handshake(socket).await?;
        while let Some((request, reply)) = connection.accept().await.transpose()? {
            tokio::spawn(self.clone().answer(request, reply));
        }
        Ok(())
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<RecvStream>,
        reply: SendResponse<Bytes>,
    ) -> Result<(), h2::Error> {
        let (head, mut incoming) = request.into_parts();
        let mut body = BytesMut::new();
        while receive(&mut incoming, &mut body).await? {}
        let (method, first) =
            (head.uri.path().rsplit('/').next().unwrap(), body.get(5..).unwrap_or_default());
        let drops_writes = self.drops_writes.load(Ordering::Relaxed);
        let digest_function = match method {
            "BatchUpdateBlobs" if drops_writes => {
                let requests = api::BatchUpdateBlobsRequest::decode(first).unwrap().requests.into_iter();
                let stored = |digest| api::batch_update_blobs_response::Response {
                    digest,
                    status: Some(Default::default()),
                };
                let responses = requests.map(|request| stored(request.digest)).collect();
                return conclude(reply, frame(&api::BatchUpdateBlobsResponse { responses }), Code::Ok);
            }
            "UpdateActionResult" if drops_writes => {
                let result = api::UpdateActionResultRequest::decode(first).unwrap().action_result.unwrap();
                return conclude(reply, frame(&result), Code::Ok);
            }
            "FindMissingBlobs" => Some(api::FindMissingBlobsRequest::decode(first).unwrap().digest_function),
            "BatchUpdateBlobs" => Some(api::BatchUpdateBlobsRequest::decode(first).unwrap().digest_function),
            "BatchReadBlobs" => Some(api::BatchReadBlobsRequest::decode(first).unwrap().digest_function),
            "Execute" => {
                let request = api::ExecuteRequest::decode(first).unwrap();
                self.executed.lock().push(request.clone());
                Some(request.digest_function)
            }
            "Read" if ReadRequest::decode(first).unwrap().resource_name == STREAM => {
                let (text, code) = self.reads.lock().next().unwrap_or(("", Code::NotFound));
                let offset = ReadRequest::decode(first).unwrap().read_offset as usize;
                let data = text.get(offset..).unwrap_or_default().into();
                return conclude(reply, frame(&ReadResponse { data }), code);
            }
            _ => None,
        };
        if digest_function.is_some_and(|function| function != api::digest_function::Value::Sha256 as i32) {
            return conclude(reply, Bytes::new(), Code::InvalidArgument);
        }
        let is_execution = method.contains("Execut");
        self.relay(Request::from_parts(head, ()), body.freeze(), reply, is_execution).await
    }

    async fn relay(
        &self,
        head: Request<()>,
        body: Bytes,
        mut reply: SendResponse<Bytes>,
        is_execution: bool,
    ) -> Result<(), h2::Error> {
        let socket = tokio::net::UnixStream::connect(&self.socket).await.unwrap();
        let (client, connection) = h2::client::handshake(socket).await?;
        tokio::spawn(connection);
        let (response, mut outgoing) = client.ready().await?.send_request(head, false)?;
        outgoing.send_data(body, true)?;
        let (head, mut incoming) = response.await?.into_parts();
        let mut outgoing = reply.send_response(Response::from_parts(head, ()), incoming.is_end_stream())?;
        let mut held = BytesMut::new();
        while receive(&mut incoming, &mut held).await? {
            while let Some(mut length) = held.get(1..5)
                && let end = 5 + length.get_u32() as usize
                && end <= held.len()
            {
                let message = held.split_to(end).freeze();
                outgoing.send_data(if is_execution { name_stream(&message) } else { message }, false)?;
            }
        }
        outgoing.send_trailers(incoming.trailers().await?.unwrap_or_default())
    }
}

/// False at the end of the stream.
async fn receive(stream: &mut RecvStream, into: &mut BytesMut) -> Result<bool, h2::Error> {
    let Some(piece) = stream.data().await.transpose()? else { return Ok(false) };
    into.extend_from_slice(&piece);
    stream.flow_control().release_capacity(piece.len()).map(|()| true)
}

fn name_stream(message: &[u8]) -> Bytes {
    let about = api::ExecuteOperationMetadata {
        stage: api::execution_stage::Value::Executing.into(),
        stdout_stream_name: STREAM.into(),
        ..Default::default()
    };
    let metadata = Some(Any { value: about.encode_to_vec(), ..Default::default() });
    frame(&Operation { metadata, ..Operation::decode(&message[5..]).unwrap() })
}

fn frame(message: &impl Message) -> Bytes {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat().into()
}

fn conclude(mut reply: SendResponse<Bytes>, body: Bytes, code: Code) -> Result<(), h2::Error> {
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let mut outgoing = reply.send_response(head, false)?;
    outgoing.send_data(body, false)?;
    outgoing.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), (code as i32).into())]))
}
