//! Counting the trusted keys that agree with a receipt, or vouch for one file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Kind, Problem};
use crate::audit::claims::{Claims, Dissent};
use crate::audit::statement::{MAX_BYTES, PAYLOAD_TYPE, Statement};
use crate::base::{Cause, Digest, Error, RelPath, Result};
use crate::formats::signing::{Envelope, Signers, Trusted};

/// Attestations that have been read, each with its signatures judged.
pub struct Attestations(Vec<Attestation>);

struct Attestation {
    file: PathBuf,
    /// Empty if no trusted key signed it.
    signers: Vec<Trusted>,
    statement: Result<Statement>,
}

/// Which signers count.
#[derive(Clone, Copy, Default)]
pub struct Policy<'a> {
    /// How many rebuilders must agree; with none, one signer of any kind.
    pub threshold: Option<usize>,
    /// The commit that a statement must name.
    pub commit: Option<&'a str>,
    /// One trusted signer who says otherwise is a failure.
    pub no_dissent: bool,
    /// A file that is only equivalent to a rebuilt one does not count.
    pub strict: bool,
}

#[derive(Serialize)]
pub struct Quorum {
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
    /// It says something else, and not merely less; or a trusted key signed what cannot be read.
    pub dissents: bool,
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

/// A quorum, with what it rests on.
pub struct Counted<'a> {
    pub quorum: Quorum,
    /// The statements of the keys that count.
    pub statements: Vec<&'a Statement>,
    pub problems: Vec<Problem>,
}

impl Attestations {
    /// A file that is no envelope is an error. Any other flaw only keeps that attestation from counting.
    pub fn read(files: &[PathBuf], signers: &Signers) -> Result<Self> {
        let read = |file: &PathBuf| {
            let envelope = Envelope::parse(&crate::base::read_at_most(file, MAX_BYTES)?);
            let (signers, statement) =
                match envelope.map_err(|error| error.within(file.display()))?.open(PAYLOAD_TYPE, signers) {
                    Ok(opened) => (opened.signers, Statement::parse(&opened.payload)),
                    Err(error) => (Vec::new(), Err(error)),
                };
            Ok(Attestation { file: file.clone(), signers, statement })
        };
        let all = Self(files.iter().map(read).collect::<Result<_>>()?);
        match &all.0[..] {
            [Attestation { file, statement: Err(error @ Error { cause: Cause::Unreadable, .. }), .. }] => {
                Err(error.clone().within(file.display()))
            }
            _ => Ok(all),
        }
    }

    fn statements(&self) -> impl Iterator<Item = (&Attestation, &Statement)> {
        self.0.iter().filter_map(|one| Some((one, one.statement.as_ref().ok()?)))
    }

    /// Counts the signers whose statements agree with `claims`.
    pub fn on(&self, claims: &Claims, policy: Policy<'_>) -> Counted<'_> {
        self.count(policy, |statement| match statement.claims() {
            Some(theirs) => claims.dissent(theirs).map_or(Ok(true), Err),
            None => Err(Dissent::Silent(
                "it is about single files, which --artifact checks with no receipt".to_owned(),
            )),
        })
    }

    /// The trusted statements that give the file's name only to other bytes. `name` is what `quorum` takes it for.
    /// Toward a threshold, one signer has no veto over others who give the file this very name.
    pub fn contradictions(
        &self,
        (file, digest): (&Path, Digest),
        name: Option<&RelPath>,
        quorum: &Quorum,
    ) -> Vec<Problem> {
        let is_renamed = name.is_none_or(|name| name.as_ref().file_name() != file.file_name());
        let agreeing = quorum.attestations.iter().filter(|result| result.agreement == Agreement::Agrees);
        let counted: HashSet<_> =
            agreeing.filter_map(|result| Some(&result.signer.as_ref()?.fingerprint)).collect();
        let has_veto = |one: &Attestation| {
            quorum.threshold.is_none()
                || is_renamed
                || one.signers.iter().any(|signer| counted.contains(&signer.fingerprint))
        };
        let problem = |(attestation, statement): (&Attestation, &Statement)| {
            let (name, other) = statement.other_hash(file, digest).filter(|_| has_veto(attestation))?;
            let details = vec![
                format!("{} gives {name} the hash {other}", attestation.file.display()),
                format!("this file has {digest}"),
            ];
            Some(Problem::new(Kind::Changed, file.display(), details))
        };
        self.statements().filter_map(problem).collect()
    }

    /// With no receipt at hand: of the statements that vouch for the file and are `acceptable`, the one that most
    /// keys agree with. Also gives that statement, and its name for the file.
    pub fn on_file(
        &self,
        (file, digest): (&Path, Digest),
        policy: Policy<'_>,
        acceptable: impl Fn(&Statement) -> bool,
    ) -> (Counted<'_>, Option<(&Statement, &RelPath)>) {
        let why = || format!("it does not vouch for {digest} under this name");
        let absent = |statement: &Statement| match statement.other_hash(file, digest) {
            Some(_) => Dissent::Differs(why()),
            None => Dissent::Silent(why()),
        };
        let candidates = self.statements().filter_map(|(_, ours)| {
            let name = ours.name_of(file, digest)?;
            let counted = self.count(policy, |theirs| {
                let built = ours.claims().zip(theirs.claims()).map(|(ours, theirs)| ours.dissent(theirs));
                let same = match (theirs.name_of(file, digest), &built) {
                    (Some(same), _) => same,
                    (None, Some(Some(Dissent::Differs(_)))) => return Err(Dissent::Differs(why())),
                    (None, _) => return Err(absent(theirs)),
                };
                let source = |statement: &Statement, name| statement.maker(name).map(|action| action.source);
                match built {
                    Some(dissent) => dissent.map_or(Ok(true), Err),
                    None if source(ours, name) != source(theirs, same) => {
                        Err(Dissent::Differs("other source".to_owned()))
                    }
                    // One who made the file alone does not vouch for the build's other jobs.
                    None if ours.claims().is_some() => {
                        Err(Dissent::Silent("it is about this file alone".to_owned()))
                    }
                    None => Ok(theirs.set_aside(same).is_none()),
                }
            });
            Some((counted, Some((ours, name))))
        });
        let rank = |(counted, found): &(Counted<'_>, Option<(&Statement, _)>)| {
            let is_acceptable = found.is_some_and(|(statement, _)| acceptable(statement));
            (!counted.problems.is_empty(), !is_acceptable, std::cmp::Reverse(counted.quorum.agreeing))
        };
        let (mut counted, found) = candidates
            .min_by_key(rank)
            .unwrap_or_else(|| (self.count(policy, |theirs| Err(absent(theirs))), None));
        counted.problems.extend(self.contradictions(
            (file, digest),
            found.map(|(_, name)| name),
            &counted.quorum,
        ));
        (counted, found)
    }

    /// For a statement that agrees, `judge` says whether it is of these very bytes, and not of equivalent ones.
    fn count(&self, policy: Policy<'_>, judge: impl Fn(&Statement) -> Result<bool, Dissent>) -> Counted<'_> {
        let (mut counted, mut attestations, mut statements) = (HashSet::new(), Vec::new(), Vec::new());
        for Attestation { file, signers, statement } in &self.0 {
            let file = file.to_string_lossy().into_owned();
            let statement = match statement {
                Ok(statement) => statement,
                Err(error) => {
                    let (agreement, reason, dissents) =
                        (Agreement::Refused, Some(error.message.clone()), !signers.is_empty());
                    attestations.push(SignerResult {
                        file,
                        signer: None,
                        rebuilt: None,
                        agreement,
                        dissents,
                        reason,
                    });
                    continue;
                }
            };
            let (judged, named) =
                (judge(statement), statement.origin.as_ref().map(|origin| &origin.commit[..]));
            for signer in signers {
                let not_counted = |why: &str| (Agreement::NotCounted, Some(why.to_owned()));
                let (agreement, reason) = match &judged {
                    Err(Dissent::Differs(why) | Dissent::Silent(why)) => {
                        (Agreement::Differs, Some(why.clone()))
                    }
                    _ if policy.commit.is_some_and(|commit| named != Some(commit)) => {
                        not_counted(&named.map_or("it names no commit".to_owned(), |commit| {
                            format!("it names the commit {commit}")
                        }))
                    }
                    Ok(false) if policy.threshold.is_some() || policy.strict => {
                        not_counted("its build was equivalent, and not identical")
                    }
                    _ if policy.threshold.is_some() && !statement.rebuilt => {
                        not_counted("it was made without --rebuild")
                    }
                    _ if !counted.insert(&signer.fingerprint) => not_counted("this key is counted already"),
                    _ => (Agreement::Agrees, None),
                };
                statements.extend((agreement == Agreement::Agrees).then_some(statement));
                let (file, signer, dissents) =
                    (file.clone(), Some(signer.clone()), matches!(judged, Err(Dissent::Differs(_))));
                attestations.push(SignerResult {
                    file,
                    signer,
                    rebuilt: Some(statement.rebuilt),
                    agreement,
                    dissents,
                    reason,
                });
            }
        }
        let quorum = Quorum { threshold: policy.threshold, agreeing: counted.len(), attestations };
        let dissent = quorum.attestations.iter().filter(|result| policy.no_dissent && result.dissents);
        let dissent = dissent
            .map(|result| Problem::new(Kind::Dissent, &result.file, Vec::from_iter(result.reason.clone())));
        Counted { problems: quorum.shortfall().into_iter().chain(dissent).collect(), quorum, statements }
    }
}

impl Quorum {
    /// Why too few keys count, if that is so.
    fn shortfall(&self) -> Option<Problem> {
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
