//! `hermetic schema`.

use std::process::ExitCode;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::base::Result;
use crate::cli::render::streams::print;
use crate::model::{Definition, manifest};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hermetic schema > manifest.schema.json
  hermetic schema definition > definition.schema.json")]
pub struct Args {
    /// The kind of file to describe
    #[arg(default_value = "manifest")]
    kind: Kind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// hermetic.toml
    Manifest,
    /// A toolchain definition, such as images/gcc7.toml
    Definition,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let schema = match args.kind {
        Kind::Manifest => generate::<manifest::Body>(),
        Kind::Definition => generate::<Definition>(),
    };
    print(serde_json::to_string_pretty(&schema).expect("a schema is JSON") + "\n")?;
    Ok(ExitCode::SUCCESS)
}

fn generate<T: JsonSchema>() -> Schema {
    // Draft 7 ignores a description that stands beside a `$ref`.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(tidy)).into_generator().into_root_schema_for::<T>()
}

/// Removes what comes from Rust and says nothing of the file: `null`, which TOML lacks, the widths of
/// integers, empty defaults, and the line breaks of doc comments.
fn tidy(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.remove("format");
    keywords.retain(|key, value| key != "default" || ![json!(null), json!([]), json!({})].contains(value));
    if let Some(Value::Array(types)) = keywords.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            keywords["type"] = only.clone();
        }
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
