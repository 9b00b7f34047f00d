//! The run's place in the plan.

use std::time::Duration;

use super::floor::Floor;
use crate::scenario::{Control, Node};
use crate::telemetry::WindowId;
use crate::verdict::Outcome;

pub enum Cursor {
    Sequence { current: Box<Cursor>, rest: std::vec::IntoIter<Node> },
    Parallel(Vec<Cursor>),
    Step(WindowId),
    Sleep(Duration),
    Wait(Vec<String>),
    Done,
}

impl Cursor {
    /// Starts nothing until it is advanced.
    pub fn over(nodes: Vec<Node>) -> Self {
        Self::Sequence { current: Box::new(Self::Done), rest: nodes.into_iter() }
    }

    fn enter(node: Node, floor: &mut Floor) -> Self {
        match node {
            Node::Step(step) => floor.start(step).map_or(Self::Done, Self::Step),
            Node::Sequence(nodes) => Self::over(nodes),
            Node::Parallel(nodes) => Self::Parallel(nodes.into_iter().map(|node| Self::over(vec![node])).collect()),
            Node::Control(_, gate) if !floor.admits(&gate) => Self::Done,
            Node::Control(Control::Sleep(length), _) => Self::Sleep(floor.stage.out.now + length),
            Node::Control(Control::Wait(names), _) => Self::Wait(names),
            Node::Control(Control::Stop(names), _) => {
                floor.stop(|active| names.iter().any(|name| name == active.name()).then_some(Outcome::Finished));
                Self::Wait(names)
            }
        }
    }

    /// Starts all that can start. Returns whether everything under it is done.
    pub fn advance(&mut self, floor: &mut Floor) -> bool {
        match self {
            Self::Sequence { current, rest } => {
                while current.advance(floor) {
                    let Some(node) = rest.next() else { return true };
                    **current = Self::enter(node, floor);
                }
                false
            }
            Self::Parallel(branches) => {
                branches.retain_mut(|branch| !branch.advance(floor));
                branches.is_empty()
            }
            Self::Step(serial) => floor.active.get(serial).is_none_or(|active| active.in_background()),
            Self::Sleep(until) => floor.halt.is_some() || floor.stage.out.reached(*until),
            Self::Wait(names) => floor.halt.is_some() || !floor.any_running(names),
            Self::Done => true,
        }
    }
}
