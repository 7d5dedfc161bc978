//! Counting the trusted keys that agree with a receipt.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Kind, Problem};
use crate::audit::statement::{Claims, PAYLOAD_TYPE, Statement};
use crate::base::{Cause, Digest, Error, RelPath, Result};
use crate::formats::signing::{Envelope, Signers, Trusted};

/// Enough for 300,000 subjects.
const MAX_BYTES: u64 = 64 << 20;

/// Attestations that have been read, each with its signatures judged.
pub struct Attestations(Vec<(PathBuf, Result<Signed>)>);

struct Signed {
    signers: Vec<Trusted>,
    statement: Statement,
}

#[derive(Serialize)]
pub struct Quorum {
    /// How many rebuilders must agree; with none, one signer of any kind.
    pub threshold: Option<usize>,
    /// The distinct keys that count.
    pub agreeing: usize,
    /// One for each trusted signature, and one for each attestation that was refused.
    pub attestations: Vec<SignerResult>,
}

#[derive(Serialize)]
pub struct SignerResult {
    pub file: String,
    pub signer: Option<Trusted>,
    pub rebuilt: Option<bool>,
    #[serde(rename = "stance")]
    pub agreement: Agreement,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Agreement {
    Agrees,
    /// It agrees, and adds nothing to the count.
    NotCounted,
    Differs,
    Refused,
}

impl Attestations {
    /// A file that is no envelope is an error. Any other flaw only keeps that attestation from counting.
    pub fn read(files: &[PathBuf], signers: &Signers) -> Result<Self> {
        let read = |file: &PathBuf| {
            let envelope = Envelope::parse(&crate::base::read_at_most(file, MAX_BYTES)?);
            let opened = envelope.map_err(|error| error.within(file.display()))?.open(PAYLOAD_TYPE, signers);
            let signed = opened.and_then(|opened| {
                Ok(Signed { statement: Statement::parse(&opened.payload)?, signers: opened.signers })
            });
            Ok((file.clone(), signed))
        };
        let all = Self(files.iter().map(read).collect::<Result<_>>()?);
        match &all.0[..] {
            [(file, Err(error @ Error { cause: Cause::Unreadable, .. }))] => {
                Err(error.clone().within(file.display()))
            }
            _ => Ok(all),
        }
    }

    /// Counts the signers whose statements agree with `claims`.
    pub fn on(&self, claims: &Claims, threshold: Option<usize>) -> Quorum {
        self.count(threshold, |theirs| claims.dissent(theirs))
    }

    /// With no receipt at hand: of the statements that have `digest` as a subject, the one that most
    /// keys agree with. Also gives that statement, and its name for the file.
    pub fn on_file(
        &self,
        file: &Path,
        digest: Digest,
        threshold: Option<usize>,
    ) -> (Quorum, Option<(&Claims, &RelPath)>) {
        let statements =
            self.0.iter().filter_map(|(_, signed)| Some(&signed.as_ref().ok()?.statement.claims));
        let candidates = statements.filter_map(|claims| {
            let namesake = |path: &RelPath| path.as_ref().file_name() == file.file_name();
            let is_renamed = !claims.subjects.keys().any(namesake);
            let (name, _) = claims.subjects.iter().find(|&(path, found)| {
                *found == digest && (is_renamed || namesake(path)) && claims.maker(path).is_some()
            })?;
            Some((self.on(claims, threshold), Some((claims, name))))
        });
        let best = candidates.min_by_key(|(quorum, _)| std::cmp::Reverse(quorum.agreeing));
        best.unwrap_or_else(|| {
            let why = format!("it does not vouch for {digest} under this name");
            (self.count(threshold, |_| Some(why.clone())), None)
        })
    }

    fn count(&self, threshold: Option<usize>, dissent: impl Fn(&Claims) -> Option<String>) -> Quorum {
        let (mut counted, mut attestations) = (HashSet::new(), Vec::new());
        for (file, signed) in &self.0 {
            let file = file.to_string_lossy().into_owned();
            let Signed { signers, statement } = match signed {
                Ok(signed) => signed,
                Err(error) => {
                    let (agreement, reason) = (Agreement::Refused, Some(error.message.clone()));
                    attestations.push(SignerResult { file, signer: None, rebuilt: None, agreement, reason });
                    continue;
                }
            };
            let (dissent, rebuilt) = (dissent(&statement.claims), statement.rebuilt);
            for signer in signers {
                let (agreement, reason) = if dissent.is_some() {
                    (Agreement::Differs, dissent.clone())
                } else if threshold.is_some() && !rebuilt {
                    (Agreement::NotCounted, Some("it was made without --rebuild".to_owned()))
                } else if !counted.insert(&signer.fingerprint) {
                    (Agreement::NotCounted, Some("this key is counted already".to_owned()))
                } else {
                    (Agreement::Agrees, None)
                };
                let (file, signer) = (file.clone(), Some(signer.clone()));
                attestations.push(SignerResult { file, signer, rebuilt: Some(rebuilt), agreement, reason });
            }
        }
        Quorum { threshold, agreeing: counted.len(), attestations }
    }
}

impl Quorum {
    /// Why too few keys count, if that is so.
    pub fn shortfall(&self) -> Option<Problem> {
        let headline = match self.threshold {
            None if self.agreeing == 0 => "no trusted signer agrees".to_owned(),
            Some(needed) if self.agreeing < needed => {
                format!("{} of the {needed} rebuilders needed", self.agreeing)
            }
            _ => return None,
        };
        let reason = |result: &SignerResult| Some(format!("{}: {}", result.file, result.reason.as_ref()?));
        Some(Problem::new(Kind::NotSigned, headline, self.attestations.iter().filter_map(reason).collect()))
    }
}
