//! What the commands and the console both do as clients of a cluster: find its members, ask each, and
//! merge or judge their answers. Nothing here prints.

pub mod activity;
pub mod check;
pub mod limits;
pub mod members;
