//! The kinds of value that the manifest's tables share.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;
use toml::{Spanned, Value};

/// The JSON Schema types that a `Text` may have.
const TEXT_TYPES: [&str; 3] = ["string", "integer", "boolean"];

pub type Name = Spanned<String>;
/// Keeps its keys in the order in which they are written.
pub type Table<T> = IndexMap<Name, T>;
pub type List = Vec<Spanned<String>>;
/// A `Table`, as schemars is told of it.
pub(super) type Map<T> = IndexMap<String, T>;

/// A string, a whole number or a boolean, taken as text.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(try_from = "Json", extend("type" = TEXT_TYPES))]
pub struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Integer(_) | Value::Boolean(_) => Ok(Self(value.to_string())),
            Value::Float(_) => {
                Err("put this number in quotes: without them, 3.10 and 3.1 are the same".to_owned())
            }
            other => Err(format!("expected a string, found {}", other.type_str())),
        }
    }
}

/// The devices that a step asks for. `gpu = true` is read as `["all"]`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(try_from = "Json", extend("type" = ["boolean", "array"], "items" = { "type": TEXT_TYPES }))]
pub struct Gpu(pub Vec<String>);

impl TryFrom<Value> for Gpu {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Boolean(wanted) => Ok(Self(wanted.then(|| "all".to_owned()).into_iter().collect())),
            Value::Array(devices) => devices
                .into_iter()
                .map(|device| Ok(Text::try_from(device)?.0))
                .collect::<Result<_, _>>()
                .map(Self),
            _ => Err("expected true, false or a list of devices, such as [0, 1]".to_owned()),
        }
    }
}

/// Implements `Deserialize` for a struct that derives it with `remote = "Self"`. serde would also take a list, of the
/// keys' values in their order.
macro_rules! only_from_table {
    ($name:ident) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct OnlyTable;
                impl<'de> serde::de::Visitor<'de> for OnlyTable {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str("a table")
                    }

                    fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<$name, A::Error> {
                        $name::deserialize(serde::de::value::MapAccessDeserializer::new(map))
                    }
                }
                deserializer.deserialize_map(OnlyTable)
            }
        }
    };
}
pub(super) use only_from_table;
