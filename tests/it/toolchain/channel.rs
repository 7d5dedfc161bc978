//! Small conda packages, and a channel on loopback that serves them.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tar::EntryType;

use crate::fixture::{Output, Project, run};
use crate::image::configure;
use crate::image::samples::{Layer, busybox, digest};
use crate::image::server::{Reply, Server};

pub struct Package {
    pub index: Value,
    pub files: Layer,
}

impl Package {
    /// It has a program of its own name, which prints that name and its version.
    pub fn new(name: &str, version: &str, depends: &[&str]) -> Self {
        let index =
            json!({ "name": name, "version": version, "build": "0", "build_number": 0, "depends": depends });
        Self { index, files: Layer::default() }.program(name, &format!("echo {name} {version}"))
    }

    pub fn program(self, name: &str, script: &str) -> Self {
        let text = format!("#!/bin/sh\n{script}\n");
        self.with(|files| files.entry(EntryType::Regular, &format!("bin/{name}"), 0o755, "", text.as_bytes()))
    }

    pub fn with(self, more: impl FnOnce(Layer) -> Layer) -> Self {
        Self { files: more(self.files), ..self }
    }

    fn info(&self) -> Layer {
        Layer::default().file("info/index.json", self.index.to_string())
    }

    fn as_conda(&self) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, tar) in [("info-x.tar.zst", &self.info()), ("pkg-x.tar.zst", &self.files)] {
            zip.start_file(name, zip::write::SimpleFileOptions::DEFAULT).unwrap();
            zip.write_all(&zstd::encode_all(&tar.0[..], 1).unwrap()).unwrap();
        }
        zip.finish().unwrap().into_inner()
    }

    fn as_tar_bz2(&self) -> Vec<u8> {
        let (tar, mut packed) = ([&self.info().0[..], &self.files.0].concat(), Vec::new());
        bzip2::read::BzEncoder::new(&tar[..], bzip2::Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }
}

pub struct Channel {
    pub server: Server,
    pub dir: PathBuf,
    _temp: tempfile::TempDir,
}

impl Channel {
    pub fn start() -> Self {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().to_owned();
        for subdir in ["linux-64", "noarch"] {
            fs::create_dir(dir.join(subdir)).unwrap();
            let empty = json!({ "packages": {}, "packages.conda": {} });
            fs::write(dir.join(subdir).join("repodata.json"), empty.to_string()).unwrap();
        }
        let served = dir.clone();
        let server = Server::start(move |request| {
            let file = request.target.strip_prefix('/').and_then(|path| fs::read(served.join(path)).ok());
            file.map_or_else(|| Reply::new(404, ""), |bytes| Reply::new(200, bytes))
        });
        Self { server, dir, _temp: temp }
    }

    pub fn address(&self) -> String {
        format!("http://{}", self.server.host)
    }

    /// Adds a `.conda` file, and gives its path.
    pub fn publish(&self, package: &Package) -> PathBuf {
        self.add(package, "packages.conda", "conda", &package.as_conda())
    }

    pub fn publish_as_tar_bz2(&self, package: &Package) -> PathBuf {
        self.add(package, "packages", "tar.bz2", &package.as_tar_bz2())
    }

    fn add(&self, package: &Package, section: &str, suffix: &str, bytes: &[u8]) -> PathBuf {
        let mut record = package.index.clone();
        let subdir = if record["noarch"].is_null() { "linux-64" } else { "noarch" };
        let [name, version] = ["name", "version"].map(|key| record[key].as_str().unwrap());
        let (file, dir) = (format!("{name}-{version}-0.{suffix}"), self.dir.join(subdir));
        fs::write(dir.join(&file), bytes).unwrap();
        record["sha256"] = digest(bytes)[7..].into();
        record["size"] = bytes.len().into();
        record["subdir"] = subdir.into();
        let mut index: Value = serde_json::from_slice(&fs::read(dir.join("repodata.json")).unwrap()).unwrap();
        index[section][&file] = record;
        fs::write(dir.join("repodata.json"), index.to_string()).unwrap();
        dir.join(file)
    }
}

/// A project with an empty cache, whose toolchain is packages of its own channel over busybox.
pub struct Bench {
    pub project: Project,
    pub channel: Channel,
    /// Refuses, and records, all that is meant for the public channel.
    pub proxy: Server,
    image: String,
}

impl Bench {
    pub fn new(packages: &[Package]) -> Self {
        let (image, project, channel) = (busybox(), Project::empty(), Channel::start());
        for package in packages {
            channel.publish(package);
        }
        let bench = Self { project, channel, proxy: Server::start(|_| Reply::new(403, "")), image };
        bench.use_mirrors(&[&bench.channel.address()]);
        bench
    }

    pub fn use_mirrors(&self, addresses: &[&str]) {
        configure(&self.project, &format!("conda.mirrors.conda-forge = {addresses:?}"));
    }

    /// Writes `t.toml`, with the image on its first line and `rest` after it.
    pub fn define(&self, rest: &str) -> &Self {
        self.project.write("t.toml", format!("image = {:?}\n{rest}\n", self.image));
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = crate::image::command(&self.project, args);
        command.env("HTTPS_PROXY", format!("http://{}", self.proxy.host));
        command
    }

    pub fn hermetic(&self, args: &[&str]) -> Output {
        run(&mut self.command(args))
    }

    /// What `script` prints in a step.
    #[track_caller]
    pub fn sees(&self, script: &str) -> String {
        super::probe(&self.project, script);
        super::seen(&self.project, self.hermetic(&["build"]))
    }
}
