//! Ways to name an item with its exact type. Nothing that these expand to is run.

/// A value of any type, for code that is only compiled.
pub fn any<T>() -> T {
    unreachable!()
}

/// `function => signature;` for each function.
macro_rules! functions {
    ($($function:expr => $signature:ty;)*) => {$(const _: $signature = $function;)*};
}

/// A struct's public fields. Without `..` it is also built from them, as a user may.
macro_rules! fields {
    ($name:ty { $($field:ident: $type:ty),* }) => {
        fields!($name { $($field: $type,)* .. });
        const _: fn() = || {
            type Struct = $name;
            let _ = Struct { $($field: $crate::names::any::<$type>()),* };
        };
    };
    ($name:ty { $($field:ident: $type:ty,)* .. }) => {
        const _: () = {
            fn _read(_it: &$name) {
                $(let _: *const $type = &raw const _it.$field;)*
            }
        };
    };
}

/// An enum's variants, each built from its fields. Without `; _` it is also matched without a wildcard.
macro_rules! variants {
    ($name:ty {
        $($variant:ident $(($($type:ty),*))? $({ $($field:ident: $named:ty),* })?),* $(; $rest:tt)?
    }) => {
        const _: fn() = || {
            use $crate::names::any;
            type Enum = $name;
            $(let _ = Enum::$variant $(($(any::<$type>()),*))? $({ $($field: any::<$named>()),* })?;)*
            match any::<Enum>() {
                $(Enum::$variant { .. } => (),)*
                $($rest => (),)?
            }
        };
    };
}

/// `[types]: [traits];` says that each of the types has all of the traits.
macro_rules! traits {
    ($([$($name:ty),*]: [$($bounds:tt)*];)*) => {$(
        const _: fn() = || {
            fn has<T: $($bounds)*>() {}
            $(has::<$name>();)*
        };
    )*};
}
