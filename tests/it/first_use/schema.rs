//! The schemas say what the parsers do. An independent validator judges for the schemas.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::fixture::{Project, repository};
use crate::harness::need;

/// The parser stops at its first mistake. If that is this key, written last, it took all the rest.
const UNKNOWN_KEY: &str = "zzzzzz";

const VALIDATE: &str = "
import json, jsonschema
schema, documents = json.load(open('question.json'))
jsonschema.Draft7Validator.check_schema(schema)
print(json.dumps([jsonschema.Draft7Validator(schema).is_valid(document) for document in documents]))
";

/// A kind of file, with the schema that the binary prints for it.
struct Kind {
    project: Project,
    schema: Value,
    reader: &'static [&'static str],
}

/// A place where a schema expects a value.
struct Slot<'a> {
    node: &'a Value,
    /// The least document that has this place, with `null` in it.
    document: Value,
    pointer: String,
}

impl Slot<'_> {
    fn filled(&self, value: Value) -> Value {
        let mut document = self.document.clone();
        *document.pointer_mut(&self.pointer).unwrap() = value;
        document
    }
}

impl Kind {
    fn all() -> [Self; 2] {
        let readers: [(_, &[&str]); 2] =
            [("manifest", &["plan"]), ("definition", &["lock", "--offline", "hermetic.toml"])];
        readers.map(|(name, reader)| {
            let project = Project::empty();
            Self { schema: project.hermetic(&["schema", name]).succeeds().json(), project, reader }
        })
    }

    fn valid(&self, documents: &[Value]) -> Vec<bool> {
        self.project.write("question.json", json!([self.schema, documents]).to_string());
        serde_json::from_value(self.project.write("ask.py", VALIDATE).sh("ci-python ask.py").json()).unwrap()
    }

    fn complaint(&self, document: &Value) -> String {
        let line = |(key, value)| format!("{key} = {}\n", toml::Value::try_from(value).unwrap());
        let text: String = document.as_object().unwrap().iter().map(line).collect();
        self.project.write("hermetic.toml", format!("{text}last-{UNKNOWN_KEY} = 0\n"));
        self.project.hermetic(self.reader).exits(2).stderr
    }

    fn slots(&self) -> Vec<Slot<'_>> {
        let mut waiting = vec![Slot { node: &self.schema, document: Value::Null, pointer: String::new() }];
        let mut found = Vec::new();
        while let Some(slot) = waiting.pop() {
            let node = slot.node;
            let aliases = node["$ref"].as_str().map(|name| self.schema.pointer(&name[1..]).unwrap());
            for node in aliases.into_iter().chain(node["anyOf"].as_array().into_iter().flatten()) {
                waiting.push(Slot { node, document: slot.document.clone(), pointer: slot.pointer.clone() });
            }
            let mut enter = |node, key: &str, value| {
                waiting.push(Slot {
                    node,
                    document: slot.filled(value),
                    pointer: format!("{}/{key}", slot.pointer),
                })
            };
            for (key, property) in node["properties"].as_object().into_iter().flatten() {
                assert!(property["description"].is_string(), "`{key}` has no description");
                let required = node["required"].as_array().into_iter().flatten();
                let mut table: Value = required.map(|key| (key.as_str().unwrap(), "text")).collect();
                table[key] = Value::Null;
                enter(property, key, table);
            }
            if node["additionalProperties"].is_object() {
                enter(&node["additionalProperties"], "name", json!({ "name": null }));
            }
            if node["items"].is_object() {
                enter(&node["items"], "0", json!([null]));
            }
            found.push(slot);
        }
        found
    }
}

#[apply(test!)]
fn the_copies_in_the_repository_are_current() {
    for name in ["manifest", "definition"] {
        let copy = fs::read_to_string(repository(&format!("schemas/{name}.json"))).unwrap();
        let printed = Project::empty().hermetic(&["schema", name]).succeeds().stdout;
        assert!(copy == printed, "write it again: cargo run -- schema {name} >schemas/{name}.json");
    }
}

#[apply(test!)]
fn each_table_has_the_parsers_keys() {
    for kind in Kind::all() {
        for slot in kind.slots() {
            let Some(properties) = slot.node["properties"].as_object() else { continue };
            assert_eq!(slot.node["additionalProperties"], false);
            let complaint = kind.complaint(&slot.filled(json!({ UNKNOWN_KEY: 0 })));
            let (_, known) = complaint.trim().split_once("the keys here are ").expect(&complaint);
            let described: BTreeSet<_> = properties.keys().map(String::as_str).collect();
            assert_eq!(described, known.split(", ").collect(), "at {:?}", slot.pointer);
        }
    }
}

#[apply(test!)]
fn each_place_takes_the_values_that_the_parser_takes() {
    need(&["ci-python"]);
    let samples = json!([true, -1, 0, 1, 256, 1.5, "text", "90s", "f".repeat(64), [], {}]);
    for kind in Kind::all() {
        let mut slots = kind.slots();
        let mut seen = BTreeSet::from([String::new()]);
        slots.retain(|slot| seen.insert(slot.pointer.clone()));
        let samples = samples.as_array().unwrap();
        let documents: Vec<_> =
            slots.iter().flat_map(|slot| samples.iter().map(|sample| slot.filled(sample.clone()))).collect();
        let verdicts = kind.valid(&documents);
        assert!(verdicts.contains(&true) && verdicts.contains(&false));
        for (document, valid) in documents.iter().zip(verdicts) {
            let complaint = kind.complaint(document);
            let parsed = complaint.contains(&format!("unknown key `last-{UNKNOWN_KEY}`"));
            assert_eq!(valid, parsed, "mend the `schemars` attributes for {document}\n{complaint}");
        }
    }
}

#[apply(test!)]
fn every_example_and_shipped_definition_is_valid() {
    need(&["ci-python"]);
    let list = |folder| fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    let manifests = list("examples").filter(|path| path.is_dir()).map(|path| path.join("hermetic.toml"));
    let definitions = list("images").filter(|path| path.extension().is_some_and(|ending| ending == "toml"));
    let files: [Vec<_>; 2] = [manifests.collect(), definitions.collect()];
    for (kind, files) in Kind::all().iter().zip(files) {
        assert!(!files.is_empty());
        let read = |file| toml::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        for (file, valid) in files.iter().zip(kind.valid(&files.iter().map(read).collect::<Vec<_>>())) {
            assert!(valid, "{}", file.display());
        }
    }
}
