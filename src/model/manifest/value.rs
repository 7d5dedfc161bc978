//! The manifest's values that may be written in more than one way.

use std::fmt;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

/// A string, a whole number or a boolean, taken as text.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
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

/// An option: its default alone, or a table that also limits its values.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct Setting {
    pub default: Text,
    pub values: Option<Vec<Text>>,
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Setting;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a default in quotes, or a table with `default` and `values`")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Setting, E> {
                Ok(Setting { default: Text(text.to_owned()), values: None })
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Setting, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_bool<E: Error>(self, truth: bool) -> Result<Setting, E> {
                let values = Some(vec![Text(true.to_string()), Text(false.to_string())]);
                Ok(Setting { default: Text(truth.to_string()), values })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Setting, A::Error> {
                Setting::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Either)
    }
}

/// The devices that a step asks for; `true` is the one word `all`.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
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

/// Seconds, or text such as "1h 30m".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Timeout(pub Duration);

impl TryFrom<Value> for Timeout {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let time = match value {
            Value::Integer(seconds) => Some(jiff::SignedDuration::from_secs(seconds)),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        let time = time.filter(|time| time.is_positive() && time.as_hours() < 24 * 365);
        time.map(|time| Self(time.unsigned_abs()))
            .ok_or("expected a time under a year, such as 90, \"90s\" or \"1h 30m\"")
    }
}

/// Whose commit and description a step is told.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum GitInfo {
    Nobody,
    Project,
    Source(String),
}

impl TryFrom<Value> for GitInfo {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        match value {
            Value::Boolean(false) => Ok(Self::Nobody),
            Value::Boolean(true) => Ok(Self::Project),
            Value::String(name) => Ok(Self::Source(name)),
            _ => Err("expected true for the project's own repository, or the name of a git source"),
        }
    }
}
