// What calls.c does, with a trait object for the pointer.
trait Step {
    fn step(&self, value: u32) -> u32;
}

struct Usual;
struct Rare;

impl Step for Usual {
    fn step(&self, value: u32) -> u32 {
        (value / (value % 13 + 1)).wrapping_mul(2654435761) | 1
    }
}

impl Step for Rare {
    fn step(&self, value: u32) -> u32 {
        (value / (value % 11 + 1)).wrapping_mul(40503) | 7
    }
}

#[inline(always)]
fn mix(mut value: u32) -> u32 {
    for _ in 0..value % 8 {
        value = (value ^ value >> 7).wrapping_mul(2654435761);
    }
    value
}

#[inline(never)]
fn work(steps: &[&dyn Step], rounds: u32) -> u32 {
    let mut value = 1;
    for i in 0..rounds {
        value = steps[(i % 1000 == 0) as usize].step(value ^ i);
        value = mix(value);
    }
    value
}

fn main() {
    let millions: u32 = std::env::args().last().unwrap().parse().unwrap();
    let mut steps: Vec<&dyn Step> = vec![&Usual, &Rare];
    steps.rotate_left((millions == 0) as usize);
    println!("{}", work(&steps, millions * 1000000));
}
