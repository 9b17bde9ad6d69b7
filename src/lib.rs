pub mod files;
pub mod model;
pub mod paths;
pub mod select;
pub mod source;
