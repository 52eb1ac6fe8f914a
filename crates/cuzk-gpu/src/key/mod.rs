//! A proving key as data: which sections it has, where each comes from, and where each lies.

mod blocks;
mod card;
mod derived;
mod development;
mod disk;
mod format;
mod layout;
mod loaded;
mod loader;
mod masks;
mod placement;
mod points;
mod query;
mod reader;
mod section;
mod shift;
mod source;
mod table;

pub(crate) use blocks::{Blocks, cannot_write};
pub(crate) use card::KeyCard;
pub(crate) use derived::{BLOCK_POINTS, DerivedFile, Header};
pub use disk::{DiskFile, within};
pub use layout::KeyLayout;
pub use loaded::Key;
pub(crate) use loader::{KeyLoader, StreamedCheck};
pub(crate) use masks::Masks;
pub use placement::{Footprint, Placement, Workload};
pub(crate) use placement::{Place, PlanAhead};
pub use points::Points;
pub(crate) use query::Columns;
pub use query::Query;
pub(crate) use section::Section;
pub(crate) use shift::Shift;
pub use source::KeySource;
