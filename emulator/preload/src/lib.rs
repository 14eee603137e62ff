//! The library that `nvmelab preload` puts into a program.
