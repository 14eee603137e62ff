//! Numbers that stand for a program's own tags in the kernel's queues.

use rustix::io::Result;

pub type Token = u64;

/// Unlike anything that a program would choose. They rise, and do not wrap.
pub struct Tokens(Token);

impl Tokens {
    pub fn new() -> Result<Self> {
        let mut bytes = [0; 8];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(Token::from_ne_bytes(bytes) >> 1))
    }

    /// The one that will be taken next.
    pub fn peek(&self) -> Token {
        self.0
    }

    pub fn take(&mut self) -> Token {
        self.0 += 1;
        self.0 - 1
    }
}
