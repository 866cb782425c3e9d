//! Loads the Lua scripts in `lua/`.

/// Loads `lua/<name>.lua`, with the functions of `lua/shared.lua` before it. With `using`, another file of
/// functions comes between them.
macro_rules! script {
    ($name:literal $(using $functions:literal)?) => {
        script!("", $($functions,)? $name)
    };
    // Redis runs such a script even when it is out of memory. Use it for work that leads to memory being freed.
    (even_when_full $name:literal $(using $functions:literal)?) => {
        script!("#!lua flags=allow-oom\n", $($functions,)? $name)
    };
    ($first_line:literal, $($name:literal),+) => {
        std::sync::LazyLock::new(|| {
            redis::Script::new(concat!(
                $first_line,
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/storage/lua/shared.lua")),
                $(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/storage/lua/", $name, ".lua"))),+
            ))
        })
    };
}

pub(crate) use script;
