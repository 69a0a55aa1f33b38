// Greets its first argument, and exits with the number of its arguments.

console.log(`Hello, ${process.argv[1]}!`);
process.exit(process.argv.length - 1);
