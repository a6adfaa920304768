//! JSON-RPC 1.0 over a byte stream, as OVS speaks it: objects back to back, with no delimiter.

use serde::Serialize;
use serde_json::Value;

use crate::footprint;

/// How deeply a message may nest arrays and objects.
pub const MAX_DEPTH: usize = 64;

/// A decoder that has nothing to keep shrinks its buffer to this.
const IDLE_CAPACITY: usize = 128 << 10;

/// Why a stream cannot be read any further.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error("expected a JSON-RPC message, which starts with '{{', but found byte {0:#04x}")]
    NotAnObject(u8),
    #[error("message is longer than the limit of {0} bytes")]
    TooLong(usize),
    #[error("message nests deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("invalid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("invalid JSON-RPC message: {0}")]
    Invalid(&'static str),
    #[error("the peer does not read what is sent to it, or has too much waiting to be served")]
    Backlog,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Request { id: Value, method: String, params: Vec<Value> },
    Notification { method: String, params: Vec<Value> },
    Reply { id: Value, result: Result<Value, Value> },
}

impl Message {
    /// Appends the wire form to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Wire<'a> {
            Call { id: Option<&'a Value>, method: &'a str, params: &'a [Value] },
            Reply { id: &'a Value, result: Option<&'a Value>, error: Option<&'a Value> },
        }
        let wire = match self {
            Self::Request { id, method, params } => Wire::Call { id: Some(id), method, params },
            Self::Notification { method, params } => Wire::Call { id: None, method, params },
            Self::Reply { id, result } => {
                Wire::Reply { id, result: result.as_ref().ok(), error: result.as_ref().err() }
            }
        };
        serde_json::to_writer(out, &wire).expect("JSON values serialise into memory");
    }

    /// Members that JSON-RPC 1.0 lacks are ignored: some clients send `"jsonrpc"`.
    fn decode(text: &[u8]) -> Result<Self, ProtocolError> {
        let mut members: serde_json::Map<String, Value> = serde_json::from_slice(text)?;
        let mut take = |name| members.remove(name).filter(|value| !value.is_null());
        match (take("method"), take("params"), take("id")) {
            (Some(Value::String(method)), Some(Value::Array(params)), id) => Ok(match id {
                Some(id) => Self::Request { id, method, params },
                None => Self::Notification { method, params },
            }),
            (Some(_), ..) => {
                Err(ProtocolError::Invalid("\"method\" must be a string and \"params\" an array"))
            }
            (None, _, Some(id)) => {
                let result = take("result").unwrap_or_default();
                Ok(Self::Reply { id, result: take("error").map_or(Ok(result), Err) })
            }
            (None, _, None) => Err(ProtocolError::Invalid("it has neither \"method\" nor \"id\"")),
        }
    }
}

/// Cuts a byte stream into messages.
///
/// It finds a message's end by counting brackets and resumes where it stopped, so each byte is
/// scanned once and parsed once, however the stream is split. After an error, close the stream.
#[derive(Debug)]
pub struct Decoder {
    max_len: usize,
    buffer: Vec<u8>,
    /// Where the current message starts; the bytes before it are consumed.
    start: usize,
    scanned: usize,
    depth: usize,
    lexeme: Lexeme,
    max_memory: usize,
    /// What the message so far would take once parsed, and how much of that its last parameter.
    memory: usize,
    parameter_memory: usize,
}

#[derive(Clone, Copy, Debug)]
enum Lexeme {
    Structure,
    String,
    Escape,
}

impl Decoder {
    /// A decoder that refuses messages longer than `max_len` bytes.
    pub fn new(max_len: usize) -> Self {
        let (buffer, start, scanned, depth, memory, parameter_memory) = Default::default();
        let (lexeme, max_memory) = (Lexeme::Structure, usize::MAX);
        Self {
            max_len,
            buffer,
            start,
            scanned,
            depth,
            lexeme,
            max_memory,
            memory,
            parameter_memory,
        }
    }

    /// Also refuses a message whose structure would take more than `bytes` once parsed. A single
    /// parameter may take a quarter of that, since whoever serves it makes copies.
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { max_memory: bytes, ..self }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// How many bytes were fed and have not come back as messages.
    pub fn buffered(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// The next complete message, or `None` until more is fed.
    pub fn next_message(&mut self) -> Result<Option<Message>, ProtocolError> {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            if self.scanned - self.start > self.max_len {
                return Err(ProtocolError::TooLong(self.max_len));
            }
            self.scan(byte)?;
            if self.depth == 0 {
                let start = std::mem::replace(&mut self.start, self.scanned);
                if byte == b'}' || byte == b']' {
                    let message = Message::decode(&self.buffer[start..self.scanned]);
                    self.memory = 0;
                    self.release();
                    return message.map(Some);
                }
            }
        }
        self.release();
        Ok(None)
    }

    /// Drops the consumed bytes, and frees the capacity that a long message took.
    fn release(&mut self) {
        // Moving no more bytes than were consumed keeps the total cost linear.
        if self.start >= self.buffered() {
            self.buffer.drain(..self.start);
            self.buffer.shrink_to(IDLE_CAPACITY);
            self.scanned -= self.start;
            self.start = 0;
        }
    }

    /// Adds a byte outside any string to the estimate of the parsed message's memory.
    fn count_memory(&mut self, byte: u8) -> Result<(), ProtocolError> {
        let memory = match byte {
            b'{' => footprint::OBJECT,
            b'[' => footprint::ARRAY + footprint::ELEMENT,
            b',' => footprint::ELEMENT,
            b'"' => footprint::STRING,
            _ => 0,
        };
        self.memory += memory;
        self.parameter_memory = if self.depth > 2 { self.parameter_memory + memory } else { 0 };
        if self.memory > self.max_memory || self.parameter_memory > self.max_memory / 4 {
            return Err(ProtocolError::Invalid("it holds too many values; send it in parts"));
        }
        Ok(())
    }

    fn scan(&mut self, byte: u8) -> Result<(), ProtocolError> {
        if self.depth == 0 && byte != b'{' && !byte.is_ascii_whitespace() {
            return Err(ProtocolError::NotAnObject(byte));
        }
        if matches!(self.lexeme, Lexeme::Structure) {
            self.count_memory(byte)?;
        }
        match (self.lexeme, byte) {
            (Lexeme::Escape, _) | (Lexeme::Structure, b'"') => self.lexeme = Lexeme::String,
            (Lexeme::String, b'\\') => self.lexeme = Lexeme::Escape,
            (Lexeme::String, b'"') => self.lexeme = Lexeme::Structure,
            (Lexeme::Structure, b'{' | b'[') if self.depth == MAX_DEPTH => {
                return Err(ProtocolError::TooDeep);
            }
            (Lexeme::Structure, b'{' | b'[') => self.depth += 1,
            (Lexeme::Structure, b'}' | b']') => self.depth -= 1,
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn messages_survive_any_split() {
        let params = vec![json!("}\\\"{é"), json!({"a": [[]]})];
        let messages = [
            Message::Request { id: json!(1), method: "echo".into(), params: params.clone() },
            Message::Notification { method: "update".into(), params },
            Message::Reply { id: json!("x"), result: Ok(json!([])) },
            Message::Reply { id: json!(2), result: Err(json!("canceled")) },
        ];
        let mut stream = Vec::new();
        for message in &messages {
            message.encode(&mut stream);
            stream.extend(b" \r\n");
        }
        for size in 1..stream.len() {
            let (mut decoder, mut seen) = (Decoder::new(100), Vec::new());
            for chunk in stream.chunks(size) {
                decoder.feed(chunk);
                seen.extend(std::iter::from_fn(|| decoder.next_message().unwrap()));
            }
            assert_eq!(seen, messages);
        }
    }

    #[test]
    fn memory_is_limited_for_each_message_and_parameter() {
        let decode = |params: Value| {
            let mut decoder = Decoder::new(usize::MAX).with_memory_limit(100_000);
            let message = json!({"id": 1, "method": "echo", "params": params}).to_string();
            decoder.feed(message.repeat(3).as_bytes());
            (0..3).all(|_| matches!(decoder.next_message(), Ok(Some(_))))
        };
        let objects = |count| Value::from(vec![json!({"a": "{[,"}); count]);
        assert!(decode(objects(120)) && !decode(objects(140)));
        assert!(decode(json!([objects(30), objects(30)])) && !decode(json!([objects(35)])));
    }

    #[test]
    fn bad_streams_are_refused_before_they_end() {
        for (stream, cause) in [
            ("GET /".to_owned(), "starts with '{'"),
            (format!("{{\"a\":{}", "[".repeat(MAX_DEPTH)), "nests deeper"),
            (format!("{{\"{}", "a".repeat(100)), "longer than"),
            ("{]".to_owned(), "invalid JSON"),
            (r#"{"method":"echo","id":1}"#.to_owned(), "\"params\" an array"),
        ] {
            let mut decoder = Decoder::new(100);
            decoder.feed(stream.as_bytes());
            let error = decoder.next_message().unwrap_err().to_string();
            assert!(error.contains(cause), "{stream}: {error}");
        }
    }
}
