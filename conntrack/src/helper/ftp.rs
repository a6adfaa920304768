//! The FTP lines that say where their sender listens (RFC 959 and RFC 2428).

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::str::FromStr;

use crate::tuple::Direction;

pub struct Announcement {
    pub port: u16,
    /// The part of the line that has the port, and the address if there is one.
    pub span: Range<usize>,
    form: Form,
}

enum Form {
    /// `10,0,0,1,15,160`
    Commas,
    /// `10.0.0.1|4000`, with a delimiter of the sender's choice.
    Delimited(char),
    /// `4000`
    PortOnly,
}

impl Announcement {
    /// `None` if the line names any host but its `sender`, or is cut short of a field's end.
    pub fn parse(line: &[u8], direction: Direction, sender: IpAddr) -> Option<Self> {
        let starts =
            |word: &[u8]| line.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let mut reader = Reader { line, at: 0 };
        let announcement = match direction {
            Direction::Original if starts(b"PORT ") => reader.skip(4).commas(sender),
            Direction::Original if starts(b"EPRT ") => reader.skip(5).delimited(sender),
            Direction::Reply if starts(b"227 ") => {
                reader.skip(4).field(|byte| byte.is_ascii_digit())?;
                reader.commas(sender)
            }
            Direction::Reply if starts(b"229 ") => {
                reader.field(|byte| byte == b'(')?;
                reader.skip(1).port_only()
            }
            _ => None,
        };
        announcement.filter(|it| it.port != 0)
    }

    /// What takes the place of the span, to announce `end` instead.
    pub fn text(&self, end: SocketAddr) -> String {
        let (address, port) = (end.ip().to_string(), end.port());
        match self.form {
            Form::Commas => format!("{},{},{}", address.replace('.', ","), port >> 8, port & 0xff),
            Form::Delimited(delimiter) => format!("{address}{delimiter}{port}"),
            Form::PortOnly => port.to_string(),
        }
    }
}

struct Reader<'a> {
    line: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn commas(&mut self, sender: IpAddr) -> Option<Announcement> {
        self.field(|byte| byte != b' ')?;
        let (start, mut numbers) = (self.at, [0; 6]);
        for (index, number) in numbers.iter_mut().enumerate() {
            if index > 0 {
                self.expect(b',')?;
            }
            *number = self.number()?;
        }
        let [address @ .., high, low] = numbers;
        let port = u16::from_be_bytes([high, low]);
        let announcement = Announcement { port, span: start..self.at, form: Form::Commas };
        (IpAddr::from(address) == sender).then_some(announcement)
    }

    fn delimited(&mut self, sender: IpAddr) -> Option<Announcement> {
        let delimiter = self.delimiter()?;
        self.expect(if sender.is_ipv4() { b'1' } else { b'2' })?;
        self.expect(delimiter)?;
        let start = self.at;
        let address: IpAddr = parse(self.field(|byte| byte == delimiter)?)?;
        let port = self.skip(1).number()?;
        let (span, form) = (start..self.at, Form::Delimited(delimiter.into()));
        self.expect(delimiter)?;
        (address == sender).then_some(Announcement { port, span, form })
    }

    fn port_only(&mut self) -> Option<Announcement> {
        let delimiter = self.delimiter()?;
        self.expect(delimiter)?;
        self.expect(delimiter)?;
        let (start, port) = (self.at, self.number()?);
        let span = start..self.at;
        self.expect(delimiter).map(|()| Announcement { port, span, form: Form::PortOnly })
    }

    /// One that cannot be part of an address, neither the sender's nor the one that replaces it.
    fn delimiter(&mut self) -> Option<u8> {
        let byte = *self.line.get(self.at)?;
        self.skip(1);
        (byte.is_ascii_graphic() && !byte.is_ascii_hexdigit() && !b".:".contains(&byte))
            .then_some(byte)
    }

    fn number<T: FromStr>(&mut self) -> Option<T> {
        parse(self.field(|byte| !byte.is_ascii_digit())?)
    }

    /// The bytes before the first that `ends` it, which must be there.
    fn field(&mut self, ends: impl Fn(u8) -> bool) -> Option<&'a [u8]> {
        let rest = self.line.get(self.at..)?;
        let len = rest.iter().position(|&byte| ends(byte))?;
        self.skip(len);
        Some(&rest[..len])
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.line.get(self.at) == Some(&byte)).then(|| self.at += 1)
    }

    fn skip(&mut self, len: usize) -> &mut Self {
        self.at += len;
        self
    }
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
