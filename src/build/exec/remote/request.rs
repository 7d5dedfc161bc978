//! A job as the API wants it: an action, a command and an input root, and where each blob's bytes are.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::protocol::{self, ProgramFile};
use crate::base::{Blob, Error, RelPath, Result, to_disk};
use crate::build::exec::Inputs;
use crate::model::{Action, Leaf, Listing, Node, Tree, TreeId};
use crate::net::reapi::{Content, Endpoint, api, protobuf, to_wire};
use crate::sandbox::RuntimeKind;
use crate::store::Store;

/// The worker enforces the step's timeout. The service's limit is later by this much, for
/// assembling the toolchain and collecting the outputs. NativeLink allows 20 minutes in all by default.
const EXTRA_TIME: Duration = Duration::from_secs(10 * 60);

/// A service, and how its workers are to be used.
#[derive(Clone)]
pub struct Service {
    pub endpoint: Endpoint,
    pub platform: BTreeMap<String, String>,
    /// Added to `platform` for a `gpu` job, replacing properties of the same name.
    pub gpu_platform: BTreeMap<String, String>,
    /// A folder on the workers that outlives a job.
    pub worker_cache: Option<String>,
    pub worker_binary: Option<PathBuf>,
    pub runtime: Option<RuntimeKind>,
    /// Results that the service has cached are not taken.
    pub skip_cache: bool,
}

/// All that a service needs to run one job.
pub struct Submission {
    pub action: Blob,
    root: Arc<Tree>,
    /// The messages, and every file but the source's.
    contents: BTreeMap<Blob, Content>,
    /// The folder that holds the source's files.
    source: PathBuf,
}

/// Blobs to ask the service about.
#[derive(Default)]
pub struct Inventory {
    pub contents: BTreeMap<Blob, Content>,
    /// The folders that the service has in full once it has these blobs.
    pub folders: HashSet<TreeId>,
}

/// The input root, without the source.
#[derive(Default)]
struct Files {
    listing: Listing,
    contents: BTreeMap<Blob, Content>,
}

impl Submission {
    pub fn new(
        store: &Store,
        service: &Service,
        program: &[ProgramFile],
        toolchain: &[Blob],
        action: &Action,
        inputs: &Inputs<'_>,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let mut files = Files::default();
        for &blob in toolchain {
            files.add_blob(protocol::TOOLCHAIN, blob, Content::Stored)?;
        }
        let source = &inputs.source.tree;
        files.add_tree(source)?;
        for (_, tree) in action.stored_trees() {
            let tree = store.read_tree(tree, None)?;
            files.add_tree(&tree)?;
            for blob in tree.listing().values().filter_map(Leaf::blob) {
                files.add_blob(protocol::BLOBS, blob, Content::Stored)?;
            }
        }
        for ProgramFile { at, file, blob } in program {
            files.add(at, Leaf::file(*blob, true), Content::File(file.clone()))?;
        }
        let lock = inputs.lock.content().to_toml();
        let request = protocol::Request { version: protocol::VERSION, action: action.clone(), lock, timeout };
        let request = crate::base::json::compact(&request);
        files.add(protocol::REQUEST, Leaf::file(Blob::of(&request), false), Content::Bytes(request))?;

        let Files { listing, mut contents } = files;
        let root = Tree::from_listing(&listing)?.graft(protocol::SOURCE, Node::Folder(without_links(source)));
        let mut keep = |message: Vec<u8>| {
            let blob = Blob::of(&message);
            contents.insert(blob, Content::Bytes(message));
            blob
        };
        let platform = platform(service, action);
        let command = keep(command(service, platform.clone()).encode_to_vec());
        let limit = timeout.map(|timeout| timeout.saturating_add(EXTRA_TIME).as_secs().min(i32::MAX as u64));
        let message = api::Action {
            command_digest: Some(to_wire(command)),
            input_root_digest: Some(to_wire(root.blob())),
            timeout: limit.map(|seconds| protobuf::Duration { seconds: seconds as i64, nanos: 0 }),
            do_not_cache: !is_cacheable(action),
            platform,
            ..Default::default()
        };
        let action = keep(message.encode_to_vec());
        Ok(Self { action, root, contents, source: inputs.source.folder.clone() })
    }

    /// Every blob of the job, except what lies in the `complete` folders.
    pub fn inventory(&self, complete: &HashSet<TreeId>) -> Inventory {
        let mut inventory = Inventory { contents: self.contents.clone(), folders: HashSet::new() };
        if let Some(source) = self.root.folder(protocol::SOURCE) {
            inventory.add(source, Some(&self.source), complete);
        }
        inventory.add(&self.root, None, complete);
        inventory
    }
}

impl Inventory {
    /// Adds the listings in `tree`, and its files too if `copy` is a folder that holds them.
    fn add(&mut self, tree: &Tree, copy: Option<&Path>, complete: &HashSet<TreeId>) {
        if complete.contains(&tree.id()) || !self.folders.insert(tree.id()) {
            return;
        }
        self.contents.insert(tree.blob(), Content::Bytes(tree.encode()));
        for (name, node) in tree.entries() {
            let path = copy.map(|copy| copy.join(to_disk(name)));
            match node {
                Node::Folder(inner) => self.add(inner, path.as_deref(), complete),
                Node::Leaf(leaf) => self.contents.extend(leaf.blob().zip(path.map(Content::File))),
            }
        }
    }
}

impl Files {
    fn add(&mut self, path: &str, leaf: Leaf, content: Content) -> Result<()> {
        let path =
            RelPath::new(path).map_err(|cause| Error::machine(format!("cannot send {path}: {cause}")))?;
        self.contents.extend(leaf.blob().map(|blob| (blob, content)));
        self.listing.insert(path, leaf);
        Ok(())
    }

    fn add_blob(&mut self, folder: &str, blob: Blob, content: Content) -> Result<()> {
        self.add(&protocol::blob_path(folder, blob.digest), Leaf::file(blob, false), content)
    }

    /// The listings of its folders, as files.
    fn add_tree(&mut self, tree: &Tree) -> Result<()> {
        self.add_blob(protocol::BLOBS, tree.blob(), Content::Bytes(tree.encode()))?;
        tree.entries().iter().try_for_each(|(_, node)| match node {
            Node::Folder(inner) => self.add_tree(inner),
            Node::Leaf(_) => Ok(()),
        })
    }
}

/// A result that depends on a worker's hardware or on the network must not be cached by the service.
pub fn is_cacheable(action: &Action) -> bool {
    !(action.gpu || action.host_specific || action.network)
}

/// A service may refuse a link that is absolute, and may rewrite one that is not. The worker takes
/// links, modes and empty folders from the listings.
fn without_links(tree: &Tree) -> Arc<Tree> {
    let kept = tree.entries().iter().filter_map(|(name, node)| match node {
        Node::Leaf(Leaf::Link { .. }) => None,
        Node::Leaf(_) => Some((name.clone(), node.clone())),
        Node::Folder(inner) => Some((name.clone(), Node::Folder(without_links(inner)))),
    });
    Tree::new(kept.collect())
}

fn platform(service: &Service, action: &Action) -> Option<api::Platform> {
    let mut properties = service.platform.clone();
    if action.gpu {
        properties.extend(service.gpu_platform.clone());
    }
    let properties: Vec<_> =
        properties.into_iter().map(|(name, value)| api::platform::Property { name, value }).collect();
    (!properties.is_empty()).then_some(api::Platform { properties })
}

#[expect(deprecated, reason = "the API asks for the platform in both places, for servers before 2.2")]
fn command(service: &Service, platform: Option<api::Platform>) -> api::Command {
    let mut arguments = vec![format!("./{}", protocol::PROGRAM), "work".to_owned()];
    arguments.extend(service.worker_cache.iter().map(|folder| format!("--cache-dir={folder}")));
    let runtime = service.runtime.and_then(|kind| clap::ValueEnum::to_possible_value(&kind));
    arguments.extend(runtime.map(|runtime| format!("--runtime={}", runtime.get_name())));
    api::Command {
        arguments,
        output_paths: [protocol::OUTPUTS, protocol::REPORT].map(str::to_owned).to_vec(),
        platform,
        ..Default::default()
    }
}
